#pragma once

#include <cstdint>
#include <vector>

namespace troupe {

// What this process and its children may use.
struct Machine {
  static Machine probe();

  std::vector<int32_t> cores;
  uint64_t memory_bytes = 0;  // available now, within the control group's limit
};

}  // namespace troupe
