#pragma once

// Why a request to an OpenAI-compatible server failed. The server's words become safe to print only in `error_of`.

#include <string>
#include <string_view>

#include "base/error.hpp"

namespace troupe::cli {

// The kind of a failure that came before any reply.
inline constexpr const char* no_connection = "connection";

struct Failure {
  std::string kind;  // one of a few, to count by
  std::string message;
  std::string code;  // the server's own, if any
};

// Short enough to quote.
std::string excerpt(std::string_view text);
// With the server's own words, from the body of a refusal.
Failure refusal_in(std::string kind, std::string_view body);
// Its code is the failure's kind.
Error error_of(const Failure& failure, const std::string& url);

}  // namespace troupe::cli
