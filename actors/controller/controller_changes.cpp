// Commands that change the cluster. Each edits the desired state, and is answered when the cluster matches it.

#include <spdlog/spdlog.h>

#include "actors/controller/controller_actor.hpp"
#include "cluster/config_diff.hpp"

namespace troupe {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t most_waiting_changes = 256;

// The file's own differences, from the pools as `scale`, `drain` and `move` have left them.
Lines differences(const DesiredState& running, const ClusterConfig& next) {
  ClusterConfig current = running.config();
  for (auto& [pool, settings] : current.pools) settings.replicas = running.roster().replicas.at(pool);
  Lines lines = describe_changes(current, next);

  DesiredState preview = running;
  preview.apply(next);
  for (const ActorPlan& actor : preview.roster().actors) {
    if (actor.goal == Goal::retire) {
      lines.push_back(actor.id + " is drained, and will be stopped");
    } else if (actor.stale) {
      lines.push_back(actor.id + " has other settings, and will be replaced or stopped");
    }
  }
  return lines;
}

}  // namespace

void ControllerActor::change(const admin::Reply& reply, const std::function<Result<Lines>()>& edit) {
  if (ending_ != Ending::none) return reply(unavailable("the cluster is stopping"));
  if (changes_.size() >= most_waiting_changes) return reply(overloaded("too many changes are waiting"));
  const auto lines = edit();
  if (!lines) return reply(lines.error());
  for (const std::string& line : *lines) spdlog::info("{}", line);
  changes_.push_back({*lines, reply});
}

void ControllerActor::finish_changes(const Status& outcome) {
  before_apply_.reset();
  resumed_.clear();
  seen_.awaited_nodes.clear();
  if (changes_.empty()) return;
  const auto answer_all = [this, outcome, changes = std::exchange(changes_, {})] {
    for (const Change& change : changes) {
      change.reply(outcome ? Result<Json>(Json{{"changes", change.lines}, {"actors", actor_rows()}}) : outcome.error());
    }
  };
  if (ending_ != Ending::none) return answer_all();
  // As a task, since this turn's orders have yet to be sent.
  post(handle(), [this, answer_all] { once_routers_have_their_orders(answer_all); });
}

// Or a removed key could still work after `apply` has returned. A query takes the orders' path, so it arrives after
// them.
void ControllerActor::once_routers_have_their_orders(const std::function<void()>& then) {
  const auto unanswered = std::make_shared<size_t>(1);
  const auto answered = [unanswered, then](const Result<Json>& /*answer*/) {
    if (--*unanswered == 0) then();
  };
  for (const ActorPlan& actor : desired().roster().actors) {
    if (actor.pool != Pool::router) continue;
    ++*unanswered;
    ask(actor.id, [](auto query) { query.setInspect(); }, answered);
  }
  answered(Json());
}

void ControllerActor::run(const admin::Scale& command, const admin::Reply& reply) {
  change(reply, [&]() -> Result<Lines> {
    const Pool pool = TROUPE_TRY(parse_pool(command.pool));
    const int32_t before = desired().roster().replicas.at(pool);
    TROUPE_TRY(desired().scale(pool, command.replicas, seen_));
    if (before == command.replicas) return Lines();
    return Lines{concat("pools.", command.pool, ".replicas: ", before, " -> ", command.replicas)};
  });
}

void ControllerActor::run(const admin::Drain& command, const admin::Reply& reply) {
  change(reply, [&]() -> Result<Lines> {
    TROUPE_TRY(desired().drain(command.actor, seen_));
    return Lines{command.actor + " takes no more requests"};
  });
}

void ControllerActor::run(const admin::Resume& command, const admin::Reply& reply) {
  change(reply, [&]() -> Result<Lines> {
    TROUPE_TRY(desired().resume(command.actor));
    resumed_.insert(command.actor);
    return Lines{command.actor + " takes requests"};
  });
}

void ControllerActor::run(const admin::Move& command, const admin::Reply& reply) {
  change(reply, [&]() -> Result<Lines> {
    const Pool pool = TROUPE_TRY(parse_pool(command.pool));
    TROUPE_TRY(desired().move(command.actor, pool, seen_));
    return Lines{concat(command.actor, " is in the ", command.pool, " pool")};
  });
}

void ControllerActor::run(const admin::Apply& command, const admin::Reply& reply) {
  const auto config = parse_cluster_config(command.text, command.path);
  if (!config) return reply(config.error());
  if (const Status applicable = check_applicable(desired().config(), *config); !applicable)
    return reply(applicable.error());
  const Lines lines = differences(desired(), *config);
  if (command.dry_run) return reply(Json{{"changes", lines}, {"actors", actor_rows()}});
  change(reply, [&]() -> Result<Lines> {
    if (!before_apply_) {
      before_apply_.emplace(parts_.state.source, desired().config());
      for (auto& [pool, settings] : before_apply_->second.pools)
        settings.replicas = desired().roster().replicas.at(pool);
    }
    for (const NodeConfig& node : config->nodes) {
      if (!nodes_.contains(node.name)) seen_.awaited_nodes.insert(node.name);
    }
    after(longest_roll_call, [this] { name_absent_nodes(); });
    parts_.state.source = {command.path, command.text};
    desired().apply(*config);
    return lines;
  });
}

}  // namespace troupe
