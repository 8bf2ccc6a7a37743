#pragma once

#include <mutex>
#include <nlohmann/json.hpp>
#include <vector>

#include "api/admin_api.hpp"
#include "api/http/listener.hpp"
#include "api/json_text.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {

// The admin API on a loopback port, with the token "sesame", over a handler that the test chooses.
class FakeController {
 public:
  FakeController() {
    const Listener listener = must(bind_listener({"127.0.0.1", 0}));
    port = listener.address().port;
    server =
        must(serve_admin(listener.fd(), "sesame", [this](const admin::Command& command, const admin::Reply& reply) {
          const std::lock_guard lock(mutex_);
          commands_.push_back(command);
          handler_(command, reply);
        }));
  }

  void handle_with(admin::Handler handler) {
    const std::lock_guard lock(mutex_);
    handler_ = std::move(handler);
  }
  void answer_with(const Result<Json>& answer) {
    handle_with([answer](const admin::Command&, const admin::Reply& reply) { reply(answer); });
  }

  std::vector<admin::Command> commands() {
    const std::lock_guard lock(mutex_);
    return commands_;
  }
  template <class Kind>
  Kind last() {
    return std::get<Kind>(commands().at(commands().size() - 1));
  }

 private:
  std::mutex mutex_;
  std::vector<admin::Command> commands_;
  admin::Handler handler_ = [](const admin::Command&, const admin::Reply& reply) { reply(Json::object()); };

 public:
  uint16_t port = 0;
  std::unique_ptr<HttpServer> server;  // last, so that it stops first
};

}  // namespace troupe::test
