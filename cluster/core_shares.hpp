#pragma once

// How the workers of one node divide its cores. No core is given to two workers.

#include <cstdint>
#include <span>
#include <vector>

#include "base/error.hpp"

namespace troupe {

struct CoreDemand {
  int32_t threads = 0;        // 0: an even share
  std::vector<int32_t> cpus;  // empty: any
};

struct CoreShare {
  int32_t threads = 0;
  std::vector<int32_t> cores;  // one a thread; empty when threads outnumber cores

  bool operator==(const CoreShare&) const = default;
};

// One share for each of `workers`, out of the `cores` that this process may run on. Workers with equal `cpus` keep that
// list to themselves, and those without share the rest.
std::vector<CoreShare> share_cores(std::span<const CoreDemand> workers, std::span<const int32_t> cores);

// Names the first of `cpus` that is not in `cores`, which share_cores would pass over.
Status check_cpus(std::span<const int32_t> cpus, std::span<const int32_t> cores);

}  // namespace troupe
