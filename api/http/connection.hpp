#pragma once

#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "api/http/body_lease.hpp"
#include "api/http/server.hpp"

// Everything here runs on the server's one thread. A connection owns itself, and whenever it waits for its client it
// has a deadline.
namespace troupe::http {

class Connection {
 public:
  virtual ~Connection() = default;

  virtual void close_if_idle() = 0;
  virtual void flush_and_close() = 0;
};

// What a server's connections share.
struct ServerState {
  HttpHandler handler;
  HttpOptions options;
  std::shared_ptr<BodyLease::Total> held_body_bytes = std::make_shared<BodyLease::Total>(0);
  std::set<Connection*> connections;
  std::atomic<size_t> open_replies = 0;
  bool draining = false;
  bool ending = false;
  std::function<void()> on_drained;
  std::array<char, 64 * KiB> scratch{};
  boost::asio::io_context io{1};

  void report_if_drained() {
    if (open_replies == 0 && on_drained) std::exchange(on_drained, {})();
  }
};

// Takes over an accepted, non-blocking socket.
void serve_client(ServerState& server, int fd);

}  // namespace troupe::http
