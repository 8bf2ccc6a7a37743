#include "cluster/core_shares.hpp"

#include <algorithm>
#include <map>

namespace troupe {
namespace {

// Threads each, for the workers that say nothing: what the others leave, divided evenly.
int32_t even_share(std::span<CoreShare* const> workers, std::span<const int32_t> cores) {
  auto spare = static_cast<int32_t>(cores.size());
  int32_t undecided = 0;
  for (const CoreShare* worker : workers) {
    spare -= worker->threads;
    undecided += worker->threads == 0 ? 1 : 0;
  }
  return std::max(1, spare / std::max(1, undecided));
}

// Gives each worker its threads and, if there are enough for all, consecutive cores.
void share_out(std::span<CoreShare* const> workers, std::span<const int32_t> cores) {
  const int32_t share = even_share(workers, cores);
  size_t total = 0;
  for (CoreShare* worker : workers) {
    if (worker->threads == 0) worker->threads = share;
    total += worker->threads;
  }
  if (total > cores.size()) return;
  for (CoreShare* worker : workers) {
    worker->cores.assign(cores.begin(), cores.begin() + worker->threads);
    cores = cores.subspan(worker->threads);
  }
}

}  // namespace

std::vector<CoreShare> share_cores(std::span<const CoreDemand> workers, std::span<const int32_t> cores) {
  std::vector<CoreShare> shares(workers.size());
  std::map<std::vector<int32_t>, std::vector<CoreShare*>> groups;  // by cpus
  for (size_t i = 0; i < workers.size(); ++i) {
    shares[i].threads = workers[i].threads;
    groups[workers[i].cpus].push_back(&shares[i]);
  }

  std::vector<int32_t> unlisted(cores.begin(), cores.end());
  for (const auto& [cpus, group] : groups) {
    if (cpus.empty()) continue;
    // Lists can overlap while a pool's workers are replaced one at a time.
    std::vector<int32_t> own;
    for (const int32_t core : cpus) {
      if (std::erase(unlisted, core) > 0) own.push_back(core);
    }
    share_out(group, own);
  }
  share_out(groups[{}], unlisted);
  return shares;
}

Status check_cpus(std::span<const int32_t> cpus, std::span<const int32_t> cores) {
  for (const int32_t core : cpus) {
    if (std::ranges::count(cores, core) > 0) continue;
    return bad_input("core ", core, " is not among the ", cores.size(),
                     " that Troupe may use here; `taskset -cp $$` lists them");
  }
  return {};
}

}  // namespace troupe
