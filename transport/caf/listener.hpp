#pragma once

#include <caf/io/network/event_handler.hpp>
#include <functional>

#include "transport/caf/socket.hpp"

namespace troupe {

// A listening socket in CAF's event loop. It accepts only after resume(), and pauses when accepting fails: with no
// descriptors left, the socket would stay readable and spin the loop.
class Listener : public caf::io::network::event_handler {
 public:
  using Handler = std::function<void(Result<Socket>)>;

  Listener(caf::io::network::default_multiplexer& loop, Socket socket, Handler on_accept)
      : event_handler(loop, socket.release()), on_accept_(std::move(on_accept)) {}

  void resume() { activate(); }

  // Leaves the event loop, which may use this object until its current round is over.
  void graceful_shutdown() override {
    on_accept_ = nullptr;
    passivate();
  }

 private:
  void handle_event(caf::io::network::operation /*operation*/) override {
    if (!on_accept_) return;
    auto accepted = Socket::accept(fd());
    if (!accepted) {
      passivate();
      on_accept_(accepted.error());
    } else if (auto& socket = *accepted) {
      on_accept_(std::move(*socket));
    }
  }
  void removed_from_loop(caf::io::network::operation /*operation*/) override {}

  Handler on_accept_;
};

}  // namespace troupe
