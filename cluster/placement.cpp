#include "cluster/placement.hpp"

#include <algorithm>

namespace troupe {
namespace {

// Threads a replica, for the pools that say nothing: what the others leave, divided evenly.
int32_t even_share(std::span<Placement* const> workers, std::span<const int32_t> cores) {
  auto spare = static_cast<int32_t>(cores.size());
  int32_t undecided = 0;
  for (const Placement* worker : workers) {
    spare -= worker->threads;
    undecided += worker->threads == 0 ? 1 : 0;
  }
  return std::max(1, spare / std::max(1, undecided));
}

// Gives each worker its threads and, if there are enough for all, consecutive cores.
void share_out(std::span<Placement* const> workers, std::span<const int32_t> cores) {
  const int32_t share = even_share(workers, cores);
  size_t total = 0;
  for (Placement* worker : workers) {
    if (worker->threads == 0) worker->threads = share;
    total += worker->threads;
  }
  if (total > cores.size()) return;
  for (Placement* worker : workers) {
    worker->cores.assign(cores.begin(), cores.begin() + worker->threads);
    cores = cores.subspan(worker->threads);
  }
}

}  // namespace

Result<std::vector<Placement>> place(const ClusterConfig& config, std::span<const int32_t> cores) {
  std::vector<Placement> placements;
  for (const auto& [pool, pool_config] : config.pools) {
    for (int32_t i = 0; i < pool_config.replicas; ++i) {
      placements.push_back({concat(to_string(pool), '-', i), pool, pool_config.threads.value_or(0)});
    }
  }

  std::vector<int32_t> unlisted_cores(cores.begin(), cores.end());
  std::vector<Placement*> unlisted_workers;
  for (const auto& [pool, pool_config] : config.pools) {
    if (pool == Pool::router || pool_config.replicas == 0) continue;
    for (const int32_t core : pool_config.cpus) {
      if (std::erase(unlisted_cores, core) == 0) {
        return bad_input("pools.", to_string(pool), ".cpus: core ", core, " is not among the ", cores.size(),
                         " that Troupe may use here; `taskset -cp $$` lists them");
      }
    }
    std::vector<Placement*> listed_workers;
    for (Placement& placement : placements) {
      if (placement.pool == pool) (pool_config.cpus.empty() ? unlisted_workers : listed_workers).push_back(&placement);
    }
    share_out(listed_workers, pool_config.cpus);
  }
  share_out(unlisted_workers, unlisted_cores);
  return placements;
}

}  // namespace troupe
