#pragma once

#include <chrono>
#include <cstdint>

#include "kv/block_key.hpp"

namespace troupe {

// Ages outlast the process, so a store goes by the calendar and not by Clock.
using WallTime = std::chrono::sys_time<std::chrono::microseconds>;

struct StoredBlock {
  BlockRecord record;
  uint64_t checksum = 0;
  WallTime stored;
  WallTime used;

  bool operator==(const StoredBlock&) const = default;
};

struct BlockFormat {
  Digest model{};
  uint64_t block_bytes = 0;

  bool operator==(const BlockFormat&) const = default;
};

}  // namespace troupe
