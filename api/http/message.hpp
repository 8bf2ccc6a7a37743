#pragma once

#include <strings.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;     // percent-decoded, so not always UTF-8
  std::string query;    // as sent, without the '?'
  HttpHeaders headers;  // names are lower case
  std::string body;
  // While it lives, the body counts against HttpLimits::held_body_bytes.
  std::shared_ptr<void> body_lease;
  bool from_loopback = false;

  // The first header of that name, or nothing.
  std::string_view header(std::string_view lower_case_name) const {
    for (const auto& [name, value] : headers) {
      if (name == lower_case_name) return value;
    }
    return {};
  }

  // From "Authorization: Bearer TOKEN", or nothing.
  std::string_view bearer_token() const {
    constexpr std::string_view scheme = "Bearer ";
    const std::string_view value = header("authorization");
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): no more than the checked length is read
    const bool matches = value.size() > scheme.size() && strncasecmp(value.data(), scheme.data(), scheme.size()) == 0;
    return matches ? value.substr(scheme.size()) : std::string_view();
  }
};

struct HttpReply {
  int status = 200;
  HttpHeaders headers;  // the server adds those about length, framing and the connection
  std::string body;
};

inline HttpReply json_reply(std::string json_text, int status = 200) {
  return {status, {{"Content-Type", "application/json"}}, std::move(json_text)};
}

// The way back to one client. Every method is thread-safe, never blocks, and does nothing once the reply has ended or
// the client or server has gone. Dropping it unused gives a 500; dropping it in mid-stream breaks the connection.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void send(HttpReply reply) = 0;

  // The reply's body is the start of the stream.
  virtual void begin_stream(HttpReply reply) = 0;
  virtual void write(std::string_view bytes) = 0;
  virtual void end_stream() = 0;

  // The hook runs once if the client goes, is dropped, or loses its server before the reply has ended: on the
  // server's thread, or here if that has already happened. It is let go when the reply ends.
  virtual void on_hang_up(std::function<void()> hook) = 0;
  virtual bool hung_up() const = 0;
  // The hook runs on the server's thread whenever a stream has been silent for HttpLimits::heartbeat_interval.
  virtual void on_silence(std::function<void()> hook) = 0;
};

// Runs on the server's thread, so it must return at once.
using HttpHandler = std::function<void(HttpRequest, std::shared_ptr<Responder>)>;

}  // namespace troupe
