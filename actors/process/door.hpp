#pragma once

#include <functional>
#include <future>
#include <memory>

#include "api/http/server.hpp"

namespace troupe {

// An actor's HTTP server, which can only be started after the actor, since it hands requests to it.
class Door {
 public:
  void open(std::unique_ptr<HttpServer> server) { opening_.set_value(std::move(server)); }
  // Takes no more requests, and calls `on_closed` when the last reply has been sent. Waits for open().
  void close(std::function<void()> on_closed) { server_.get()->stop_accepting(std::move(on_closed)); }

 private:
  std::promise<std::unique_ptr<HttpServer>> opening_;
  std::shared_future<std::unique_ptr<HttpServer>> server_ = opening_.get_future();
};

}  // namespace troupe
