#pragma once

// The number types that checkpoints use.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "device/bf16.hpp"
#include "model/host_tensor.hpp"

namespace troupe {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

inline float widen_f16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16U;
  const uint32_t magnitude = (bits & 0x7fffU) << 13U;
  if ((bits & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  // The product moves the exponent from one bias to the other, and is right for subnormal numbers too.
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

inline float widen_fp8(uint8_t bits) {
  if ((bits & 0x7fU) == 0x7fU) return NAN;
  return std::bit_cast<float>((bits & 0x80U) << 24U | (bits & 0x7fU) << 20U) * 0x1p120F;
}

template <class T>
T load_unaligned(const std::byte* data, size_t index) {
  T value{};
  std::memcpy(&value, data + (index * sizeof value), sizeof value);
  return value;
}

// Of bf16, f16 or f32 numbers.
inline float number_at(const std::byte* data, DType dtype, size_t index) {
  if (dtype == DType::f32) return load_unaligned<float>(data, index);
  const auto bits = load_unaligned<uint16_t>(data, index);
  return dtype == DType::bf16 ? widen_bf16(bits) : widen_f16(bits);
}

}  // namespace troupe
