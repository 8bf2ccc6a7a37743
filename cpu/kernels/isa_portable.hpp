#pragma once

// The compiler turns these vectors into SSE2, NEON or scalar code.

#include "cpu/kernels.hpp"

#define TROUPE_F32_OPERANDS

namespace troupe::cpu::portable {

inline constexpr int32_t lanes = 4;
inline constexpr int32_t tile_rows = 4;

using Floats = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

inline Floats multiply_add(Floats a, Floats b, Floats sum) {
  return a * b + sum;
}

inline bool any_reaches(Floats values, float floor) {
  const auto reached = values >= floor;
  return (reached[0] | reached[1] | reached[2] | reached[3]) != 0;
}

}  // namespace troupe::cpu::portable
