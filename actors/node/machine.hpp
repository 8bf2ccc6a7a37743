#pragma once

#include <cstdint>
#include <vector>

#include "base/error.hpp"

namespace troupe {

// What this process and its children may use.
struct Machine {
  static Machine probe();

  std::vector<int32_t> cores;
  uint64_t memory_bytes = 0;  // available now, within the control group's limit
};

// Under `ulimit -v`, the address space that each process has left for a model and its KV. Otherwise UINT64_MAX.
// A limit that would not even hold the threads is an error here, since libraries abort when one cannot start.
Result<uint64_t> spare_address_space();

}  // namespace troupe
