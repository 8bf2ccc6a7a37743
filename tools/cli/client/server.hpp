#pragma once

// Where an OpenAI-compatible server is, and what it serves.

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace troupe::cli {

struct Server {
  std::string url;                   // from api_root
  std::vector<std::string> headers;  // each "Name: value"
  Duration timeout{};                // for a whole exchange
};

// "HOST:PORT", "http://HOST:PORT/v1/" and a whole endpoint all give "http://HOST:PORT/v1".
Result<std::string> api_root(const std::string& url);
// An empty key adds nothing.
Status add_api_key(Server& server, std::string key);

// The one model that the server lists.
Result<std::string> find_model(const Server& server);

}  // namespace troupe::cli
