// One request at a time, with no redirect followed: the caller decides which hosts may see its token.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace troupe {

// Takes a successful reply's body in pieces, each with its place in the whole resource.
using BodySink = std::function<Status(uint64_t offset, std::string_view bytes)>;

struct HttpFetch {
  std::string url;
  std::string bearer_token;
  uint64_t first_byte = 0;  // a server may ignore this and start from 0
  BodySink sink;            // empty: a HEAD request
};

class HttpClient {
 public:
  explicit HttpClient(std::chrono::seconds stall_timeout);

  // The reply's status. A failure that a later try may not meet is `overloaded`.
  Result<int> send(const HttpFetch& fetch);

  // About the last reply.
  std::optional<std::string> header(const char* name) const;
  std::optional<std::string> redirect_url() const;

 private:
  std::unique_ptr<void, void (*)(void*)> curl_;
  std::chrono::seconds stall_timeout_;
};

}  // namespace troupe
