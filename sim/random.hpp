#pragma once

#include <cstdint>

#include "device/draw.hpp"

namespace troupe::sim {

// SplitMix64. Unlike the standard distributions it gives the same numbers with every library, so a seed can be shared.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() { return scramble_bits(state_ += 0x9e3779b97f4a7c15); }
  // In [0, end).
  int32_t below(int32_t end) { return static_cast<int32_t>(((next() >> 32) * static_cast<uint64_t>(end)) >> 32); }
  // In [0, 1).
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  bool chance(double probability) { return probability > 0 && fraction() < probability; }

 private:
  uint64_t state_;
};

}  // namespace troupe::sim
