#pragma once

#include <string>

#include "actors/actor.hpp"
#include "actors/links.hpp"
#include "schema/control.capnp.h"

namespace troupe {

struct ChildSetup {
  std::string id;
  Dialer* dialer = nullptr;
  Address agent;
  Packet<msg::Assignment> assignment;
};

// The main actor of a process that a node agent started. It keeps the agent told of its status, and takes
// assignments and queries from it.
class ChildActor : public Actor {
 public:
  ChildActor(caf::actor_config& config, ChildSetup setup);

  // Tells the agent that `child` is up, at `port` if it was published. Call it once, from any thread.
  static void announce(const caf::actor& child, uint16_t port);

 protected:
  const std::string& actor_id() const { return setup_.id; }
  const Address& agent_address() const { return setup_.agent; }
  Dialer& dialer() const { return *setup_.dialer; }
  msg::Assignment::Reader assignment() const { return *setup_.assignment; }

  virtual caf::message_handler handlers() = 0;
  // Called at the start too.
  virtual void assigned() {}
  virtual void peer_lost(const caf::actor_addr& actor) = 0;
  virtual void answer(msg::Query::Reader query, msg::Answer::Builder answer) = 0;

  struct Condition {
    bool settled = true;
    bool routed = true;
  };
  // Acts on what the last message changed.
  virtual Condition advance() = 0;

 private:
  caf::message_handler start() final;
  void lost(const caf::actor_addr& actor) final;
  void settle() final;
  void receive(msg::ToChild::Reader message);

  ChildSetup setup_;
  Links agent_;
  uint16_t port_ = 0;
  std::optional<std::tuple<msg::Pool, bool, bool, bool, bool>> told_;
};

}  // namespace troupe
