#pragma once

// Many HTTP/1.1 exchanges with one server, on the caller's thread. Connections are reused, no redirect is followed, and
// proxy variables are ignored.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "tools/cli/client/failure.hpp"
#include "tools/cli/client/server.hpp"

namespace troupe::cli {

// Raises the process's limit on open files, and says how many connections it allows.
int64_t allow_connections();

class HttpPool {
 public:
  struct Exchange {
    std::string path;
    std::optional<std::string> body;  // without one, a GET
    std::vector<std::string> headers;
    // Takes the body of a successful reply, piece by piece. False hangs up, which is no failure of the exchange.
    std::function<bool(std::string_view bytes)> on_body;
    std::function<void(std::optional<Failure>)> on_end;
  };

  explicit HttpPool(Server server);
  // Hangs up on the open exchanges, and calls nothing.
  ~HttpPool();
  HttpPool(const HttpPool&) = delete;
  HttpPool& operator=(const HttpPool&) = delete;

  void start(Exchange exchange);
  // Returns once something has happened, a signal has come, or `deadline` has passed.
  void advance(Time deadline);

 private:
  struct Transfer;
  friend struct CurlCallbacks;

  void collect_ended();

  Server server_;
  int epoll_;
  void* multi_;
  Time curl_deadline_ = Time::max();
  std::unordered_map<void*, std::unique_ptr<Transfer>> transfers_;  // by curl's handle
};

}  // namespace troupe::cli
