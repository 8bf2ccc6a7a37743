#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/message_handler.hpp>
#include <functional>
#include <set>

#include "base/clock.hpp"
#include "transport/packet.hpp"

namespace troupe {

// Work for an actor from its own timers and threads. It never leaves the process.
struct ActorTask {
  std::function<void()> run;
};

}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::ActorTask)

namespace troupe {

// Makes every packet that crosses processes known to CAF.
void register_messages(caf::actor_system_config& config);

// What Troupe's actors have in common: they exchange packets, and everything else reaches them as a task.
class Actor : public caf::event_based_actor {
 public:
  explicit Actor(caf::actor_config& config) : caf::event_based_actor(config) {}

  // From any thread. The task runs inside `actor`, or never if that has ended.
  static void post(const caf::actor& actor, std::function<void()> task);

  void after(Duration delay, std::function<void()> task);
  // Has lost() called when `actor` ends or its process is out of reach: once, however often this is called.
  void watch(const caf::actor& actor);
  caf::actor handle() { return caf::actor_cast<caf::actor>(this); }

  template <class Root>
  void tell(const caf::actor& receiver, const auto& fill) {
    send(receiver, Packet<Root>::make(fill));
  }

 protected:
  // Called once, before any message.
  virtual caf::message_handler start() = 0;
  virtual void lost(const caf::actor_addr& actor) = 0;
  // Called after every message and task, to act on what they changed.
  virtual void settle() {}

  caf::actor sender() { return caf::actor_cast<caf::actor>(current_sender()); }

  // A handler that passes packets of one type to `receive`.
  template <class Root>
  auto on(std::function<void(const Packet<Root>&)> receive) {
    return [this, receive = std::move(receive)](const Packet<Root>& packet) { guarded([&] { receive(packet); }); };
  }
  void guarded(const std::function<void()>& handler);

 private:
  caf::behavior make_behavior() final;

  std::set<caf::actor_addr> watched_;
};

}  // namespace troupe
