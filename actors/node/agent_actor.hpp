#pragma once

#include <functional>
#include <memory>

#include "actors/node/children.hpp"
#include "actors/node/probes.hpp"
#include "actors/node/remote_agents.hpp"

namespace troupe {

struct AgentParts {
  NodeFacts node;
  std::optional<Listener> listen;
  std::optional<Listener> admin;
  // As `troupe up`: it starts the other agents, gives up if the cluster cannot come up, and stops all of it.
  bool owns_cluster = false;
  // Called once, when every child has gone.
  std::function<void(Status)> on_stopped;
};

// One machine's agent. It runs what the controller orders, reports what is running, and relays queries.
class AgentActor : public Actor {
 public:
  AgentActor(caf::actor_config& config, const std::shared_ptr<AgentParts>& parts);

  // These are called through post().
  void begin(uint16_t port);
  void stop_gently();
  // Gently the first time, and at once the second.
  void stop();
  // Nothing but a prompt to settle, which reaps.
  void child_ended() {}

 private:
  enum class Stage : uint8_t {
    unpublished,
    running,
    awaiting_controller,  // which first drains the routers and workers of every node
    draining,
    flushing_stores,  // last, since draining workers deposit their blocks
    awaiting_remote_agents,
    stopped,
  };

  caf::message_handler start() override;
  void lost(const caf::actor_addr& actor) override;
  void settle() override;

  void receive(msg::ToAgent::Reader message);
  void obey(msg::Orders::Reader orders);
  void take_query(msg::Query::Reader query);
  Status answer(msg::Query::Reader query, msg::Answer::Builder answer) const;
  void supervise();
  void report();
  void enter(Stage stage);
  void advance_stop();

  AgentParts parts_;
  Children children_;
  Probes probes_;
  RemoteAgents remote_agents_;
  ClusterConfig applied_config_;
  std::string applied_text_;
  caf::actor controller_;
  Packet<msg::ToController> last_report_;
  Stage stage_ = Stage::unpublished;
  Time stage_deadline_ = Time::max();
  Time timer_ = Time::max();
  Status outcome_;
  bool has_served_ = false;
};

}  // namespace troupe
