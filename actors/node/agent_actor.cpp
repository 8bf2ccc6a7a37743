#include "actors/node/agent_actor.hpp"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "actors/process/logs.hpp"
#include "actors/process/state_folder.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

// Requests that outlast a drain are cut off.
constexpr Duration longest_drain = std::chrono::seconds(30);
constexpr Duration shortest_flush = std::chrono::seconds(5);
constexpr Duration longest_wait_for_others = std::chrono::seconds(5);

}  // namespace

AgentActor::AgentActor(caf::actor_config& config, const std::shared_ptr<AgentParts>& parts)
    : Actor(config),
      parts_(std::move(*parts)),
      children_(parts_.node, std::move(parts_.listen), std::move(parts_.admin)),
      applied_config_(parts_.node.config),
      applied_text_(parts_.node.config_text) {}

caf::message_handler AgentActor::start() {
  return {on<msg::ToAgent>([this](const auto& packet) { receive(*packet); })};
}

void AgentActor::begin(uint16_t port) {
  parts_.node.address.port = port;
  enter(Stage::running);
}

void AgentActor::stop() {
  if (stage_ == Stage::running) return stop_gently();
  enter(std::max(stage_, Stage::awaiting_remote_agents));
}

void AgentActor::stop_gently() {
  if (stage_ != Stage::running) return;
  spdlog::info("stopping once live requests have finished; a second signal stops at once");
  if (!parts_.owns_cluster || !controller_) return enter(Stage::draining);
  tell<msg::ToController>(controller_, [](auto message) { message.setDown(); });
  enter(Stage::awaiting_controller);
}

void AgentActor::lost(const caf::actor_addr& actor) {
  children_.lost(actor, Clock::now());
  if (!controller_ || controller_ != actor) return;
  controller_ = nullptr;
  if (stage_ == Stage::running) spdlog::warn("lost the controller; serving goes on, and changes wait for it");
  if (stage_ == Stage::awaiting_controller) enter(Stage::draining);
}

void AgentActor::receive(msg::ToAgent::Reader message) {
  switch (message.which()) {
    case msg::ToAgent::ORDERS:
      return obey(message.getOrders());
    case msg::ToAgent::STOP:
      // The controller has already given requests their time.
      if (stage_ < Stage::draining) enter(Stage::draining);
      if (stage_ == Stage::draining) enter(Stage::flushing_stores);
      return;
    case msg::ToAgent::QUERY:
      return take_query(message.getQuery());
    case msg::ToAgent::STATUS:
      if (children_.heard_from(sender(), message.getStatus())) watch(sender());
      return;
    case msg::ToAgent::ANSWER:
      return tell<msg::ToController>(controller_, [&](auto relayed) { relayed.setAnswer(message.getAnswer()); });
  }
}

void AgentActor::obey(msg::Orders::Reader orders) {
  if (std::exchange(controller_, sender()) != sender()) last_report_ = {};
  watch(controller_);
  // The report tells the controller of the same mismatch.
  if (orders.getProtocol() != msg::PROTOCOL_VERSION) {
    return spdlog::error("refused at joining: the protocol version is {} here and {} on the first node",
                         msg::PROTOCOL_VERSION, orders.getProtocol());
  }
  if (parts_.node.name != orders.getNode().cStr()) {
    return spdlog::error("refused at joining: the name is '{}' here and '{}' on the first node", parts_.node.name,
                         orders.getNode().cStr());
  }
  children_.obey(Packet<msg::Orders>::copy_of(orders));

  std::string text = wire::to_string(orders.getConfigText());
  if (!parts_.owns_cluster || text == applied_text_) return;
  if (auto config = parse_cluster_config(text, parts_.node.config_file)) {
    applied_config_ = std::move(*config);
    applied_text_ = std::move(text);
  }
}

void AgentActor::take_query(msg::Query::Reader query) {
  const auto child = children_.all().find(query.getActor());
  if (child != children_.all().end() && child->second.is_up() &&
      (query.isInspect() || query.isTrace() || query.isClearCache())) {
    return tell<msg::ToChild>(child->second.actor, [&](auto relayed) { relayed.setQuery(query); });
  }
  const bool is_probe = query.isLendProbe() || query.isPullProbe();
  const Status started =
      is_probe ? probes_.start(query, {parts_.node.address.host, kv_layout(parts_.node.model).block_bytes()})
               : Status();
  if (is_probe && started) return;
  tell<msg::ToController>(sender(), [&](msg::ToController::Builder message) {
    auto out = message.initAnswer();
    out.setId(query.getId());
    if (const Status answered = is_probe ? started : answer(query, out); !answered)
      wire::write(out.initError(), answered.error());
  });
}

Status AgentActor::answer(msg::Query::Reader query, msg::Answer::Builder answer) const {
  const NodeFacts& node = parts_.node;
  const std::string id = query.getActor();
  const bool is_self = id == agent_id(node.name);
  if (!is_self && !children_.all().contains(id)) return not_found("node ", node.name, " has no actor '", id, "'");
  if (query.isLogTail() || query.isLogSince()) {
    return read_log(StateFolder(node.config.state_dir).log_file(id), query, answer.initLog());
  }
  if (!is_self) return unavailable(id, " is not running");

  auto out = answer.initNode();
  out.setAddress(to_string(node.address));
  out.setStartTime(node.start_time);
  out.setTls(node.config.tls.has_value());
  out.setCores(wire::array(node.machine.cores));
  out.setMemoryBytes(node.machine.memory_bytes);
  out.setPromisedBytes(children_.promised_bytes());
  out.setModelFolder(node.model_folder.string());
  auto names = out.initChildren(children_.all().size());
  unsigned index = 0;
  for (const auto& [name, child] : children_.all()) names.set(index++, name);
  return {};
}

void AgentActor::settle() {
  if (stage_ == Stage::unpublished || stage_ == Stage::stopped) return;
  supervise();
  for (const Children::Child* child : children_.reassign()) {
    tell<msg::ToChild>(child->actor, [&](auto message) { message.setAssignment(*child->assignment); });
  }
  for (const auto& probed : probes_.take_answers()) {
    tell<msg::ToController>(controller_, [&](auto message) { message.setAnswer(*probed); });
  }
  report();
  advance_stop();

  const Time wake = std::min({stage_deadline_, children_.next_deadline().value_or(Time::max()),
                              remote_agents_.next_start().value_or(Time::max())});
  if (wake >= timer_) return;
  timer_ = wake;
  after(wake - Clock::now(), [this] { timer_ = Time::max(); });
}

void AgentActor::supervise() {
  const Time now = Clock::now();
  const Status local = children_.supervise(now);
  const Status remote = parts_.owns_cluster && (stage_ == Stage::running || stage_ >= Stage::awaiting_remote_agents)
                            ? remote_agents_.supervise(applied_config_, parts_.node.config_file, applied_text_, now)
                            : Status();
  if (stage_ != Stage::running) return;
  for (const Status& status : {local, remote}) {
    if (status) continue;
    if (parts_.owns_cluster && !has_served_) {
      outcome_ = status;
      return enter(Stage::awaiting_remote_agents);
    }
    spdlog::error("{}", status.error().message);
  }
  if (has_served_ || !children_.serving()) return;
  has_served_ = true;
  if (!parts_.node.is_first) return spdlog::info("joined the cluster");
  spdlog::info("serving {} at http://{}/v1", parts_.node.config.model, to_string(parts_.node.config.listen));
}

void AgentActor::report() {
  const auto report = Packet<msg::ToController>::make([&](msg::ToController::Builder message) {
    auto out = message.initReport();
    out.setProtocol(msg::PROTOCOL_VERSION);
    out.setNode(parts_.node.name);
    out.setPid(getpid());
    wire::fill(out.initActors(children_.all().size()), children_.all(), [](auto entry, const auto& named) {
      const Children::Child& child = named.second;
      if (child.is_up()) entry.setStatus(*child.status);
      entry.getStatus().setId(named.first);
      entry.getStatus().setPid(child.process.pid());
      entry.setLife(child.life);
      entry.setRestarts(child.process.restarts());
      entry.setError(child.error);
    });
  });
  if (controller_ && std::exchange(last_report_, report) != report) send(controller_, report);
}

void AgentActor::enter(Stage stage) {
  if (std::exchange(stage_, stage) == stage) return;
  const Time now = Clock::now();
  if (stage >= Stage::awaiting_controller) children_.drain_routers();
  if (stage >= Stage::draining) children_.drain_workers();
  if (stage == Stage::awaiting_controller) {
    // Past the controller's own deadline, at which it tells the other nodes to stop.
    stage_deadline_ = now + longest_drain + longest_wait_for_others;
  } else if (stage == Stage::draining) {
    stage_deadline_ = std::min(stage_deadline_, now + longest_drain);
  } else if (stage == Stage::flushing_stores) {
    // Requests that used up the deadline must not cost the cache.
    stage_deadline_ = std::max(stage_deadline_, now + shortest_flush);
    children_.drain_stores();
  } else if (stage == Stage::awaiting_remote_agents) {
    stage_deadline_ = now + longest_wait_for_others;
    children_.clear();
    remote_agents_.dismiss();
  } else if (stage == Stage::stopped) {
    probes_.clear();
    remote_agents_ = {};
    parts_.on_stopped(outcome_);
  }
}

void AgentActor::advance_stop() {
  const auto overdue = [this] { return Clock::now() >= stage_deadline_; };
  if (stage_ == Stage::awaiting_controller && overdue()) enter(Stage::draining);
  if (stage_ == Stage::draining && (children_.all_settled() || overdue())) {
    enter(Stage::flushing_stores);
    // The stores are told when this actor next settles.
    return post(handle(), [] {});
  }
  if (stage_ == Stage::flushing_stores && (children_.all_settled() || overdue())) enter(Stage::awaiting_remote_agents);
  if (stage_ == Stage::awaiting_remote_agents && (!remote_agents_.any_running() || overdue())) enter(Stage::stopped);
}

}  // namespace troupe
