#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace troupe {

inline float widen_bf16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16U);
}

// To nearest, ties to even.
inline uint16_t narrow_to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
}

}  // namespace troupe
