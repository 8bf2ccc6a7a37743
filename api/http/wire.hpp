#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "api/http/message.hpp"
#include "api/http/server.hpp"

// HTTP/1.1 as bytes, with no socket. A request reads the same however its bytes are split.
namespace troupe::http {

// What a request says about how its reply must be written.
struct Framing {
  bool http11 = true;
  bool keep_alive = false;
  bool head_only = false;
};

struct Refusal {
  int status = 400;
  std::string message;
};

// Reads one request.
class RequestReader {
 public:
  static std::unique_ptr<RequestReader> create(const HttpLimits& limits);
  virtual ~RequestReader() = default;

  // Removes from `input` what belongs to this request and can be read already.
  virtual std::optional<Refusal> consume(std::string& input) = 0;

  virtual bool has_headers() const = 0;
  virtual bool complete() const = 0;
  virtual HttpRequest& request() = 0;
  // These two need the headers.
  virtual Framing framing() const = 0;
  virtual bool expects_continue() const = 0;
};

// The status line and headers. A stream has no length.
std::string reply_head(const HttpReply& reply, const Framing& framing, std::optional<size_t> length);
// The next part of a streamed body.
std::string stream_part(std::string_view bytes, const Framing& framing, bool last);

}  // namespace troupe::http
