#pragma once

#include <immintrin.h>

#include "cpu/kernels.hpp"

#define TROUPE_F32_OPERANDS

namespace troupe::cpu::avx2 {

inline constexpr int32_t lanes = 8;
inline constexpr int32_t tile_rows = 6;

using Floats = float __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));

inline Floats multiply_add(Floats a, Floats b, Floats sum) {
  return _mm256_fmadd_ps(a, b, sum);
}

inline bool any_reaches(Floats values, float floor) {
  return _mm256_movemask_ps(_mm256_cmp_ps(values, _mm256_set1_ps(floor), _CMP_GE_OQ)) != 0;
}

}  // namespace troupe::cpu::avx2
