#include "tools/cli/doctor/checks.hpp"

#include <algorithm>

#include "cluster/control/desired_state.hpp"

namespace troupe::cli {

Finding& Finding::mark(Verdict graver, const std::string& reason, std::string advice) {
  detail += (detail.empty() || reason.empty() ? "" : "; ") + reason;
  if (graver > verdict) {
    verdict = graver;
    remedy = std::move(advice);
  }
  return *this;
}

NodeShare::NodeShare(ClusterConfig cluster, size_t index)
    : config(std::move(cluster)), node(config.nodes.at(index)), is_first(index == 0) {
  DesiredState state(config);
  // Only a change to a running cluster can fail.
  static_cast<void>(state.reconcile({}));
  for (const ActorPlan& actor : state.roster().actors) {
    LocalReplica replica{actor.id, actor.pool, actor.settings};
    for (int32_t rank = 0; rank < actor.ranks(); ++rank) {
      if (actor.node_of(rank) == node.name) replica.ranks.push_back(rank);
    }
    if (!replica.ranks.empty()) replicas.push_back(std::move(replica));
  }
  std::ranges::stable_partition(replicas, [](const LocalReplica& one) { return one.pool == Pool::decode; });
}

bool NodeShare::has(Pool pool) const {
  return std::ranges::count(replicas, pool, &LocalReplica::pool) > 0;
}

}  // namespace troupe::cli
