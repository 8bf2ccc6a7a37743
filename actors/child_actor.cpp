#include "actors/child_actor.hpp"

#include <unistd.h>

namespace troupe {
namespace {

constexpr const char* agent_name = "agent";

}  // namespace

ChildActor::ChildActor(caf::actor_config& config, ChildSetup setup)
    : Actor(config),
      setup_(std::move(setup)),
      agent_(*this, *setup_.dialer, {.up = [this](auto&&...) { told_.reset(); }, .down = [](auto&&) {}}) {}

void ChildActor::announce(const caf::actor& child, uint16_t port) {
  post(child, [self = caf::actor_cast<ChildActor*>(child), port] {
    self->port_ = port;
    self->agent_.want({{agent_name, self->setup_.agent}});
  });
}

caf::message_handler ChildActor::start() {
  assigned();
  return handlers().or_else(on<msg::ToChild>([this](const auto& packet) { receive(*packet); }));
}

void ChildActor::lost(const caf::actor_addr& actor) {
  agent_.lost(actor);
  peer_lost(actor);
}

void ChildActor::settle() {
  const Condition condition = advance();
  const std::tuple status{assignment().getPool(), assignment().getDraining(), assignment().getRetiring(),
                          condition.settled, condition.routed};
  if (status == told_) return;
  const caf::actor agent = agent_.find(agent_name);
  if (!agent) return;
  told_ = status;
  tell<msg::ToAgent>(agent, [&](msg::ToAgent::Builder message) {
    auto out = message.initStatus();
    out.setId(setup_.id);
    out.setPid(getpid());
    out.setPort(port_);
    out.setPool(assignment().getPool());
    out.setDraining(assignment().getDraining());
    out.setRetiring(assignment().getRetiring());
    out.setSettled(condition.settled);
    out.setRouted(condition.routed);
  });
}

void ChildActor::receive(msg::ToChild::Reader message) {
  if (message.isAssignment()) {
    setup_.assignment = Packet<msg::Assignment>::copy_of(message.getAssignment());
    assigned();
  } else if (message.isQuery()) {
    tell<msg::ToAgent>(sender(), [&](msg::ToAgent::Builder reply) {
      reply.initAnswer().setId(message.getQuery().getId());
      answer(message.getQuery(), reply.getAnswer());
    });
  }
}

}  // namespace troupe
