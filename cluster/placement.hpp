#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "cluster/config.hpp"

namespace troupe {

// One process to start, and its share of the machine.
struct Placement {
  std::string id;  // "decode-0"
  Pool pool = Pool::router;
  int32_t threads = 0;         // 0 for a router
  std::vector<int32_t> cores;  // one a thread and disjoint from other workers'; empty when threads outnumber cores
};

// `cores` are those this process may run on. A pool with `cpus` keeps them to itself, and the others share the rest.
Result<std::vector<Placement>> place(const ClusterConfig& config, std::span<const int32_t> cores);

}  // namespace troupe
