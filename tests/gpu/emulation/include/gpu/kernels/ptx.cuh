#pragma once

// Found in place of the product's ptx.cuh, which says what each of these does.

#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "tests/gpu/emulation/built_ins.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `name`
#define TROUPE_SHARED(name, ...)                              \
  static char name##_key;                                     \
  auto& name = *static_cast<std::add_pointer_t<__VA_ARGS__>>( \
      ::troupe::emulation::static_shared_memory(&name##_key, sizeof(__VA_ARGS__)))
// NOLINTEND(bugprone-macro-parentheses)

namespace troupe::emulation {

// `words` are those of the arguments that may be addresses.
cudaError_t launch_kernel(Launch launch, const std::vector<const void*>& words, cudaStream_t stream);

template <class T>
void collect_words(T argument, std::vector<const void*>& words) {
  static_assert(std::is_trivially_copyable_v<T>, "a launch copies its arguments' bytes");
#if __has_builtin(__builtin_clear_padding)
  if constexpr (alignof(T) >= alignof(void*)) {
    __builtin_clear_padding(&argument);
    const size_t before = words.size();
    words.resize(before + sizeof(T) / alignof(void*));
    std::memcpy(static_cast<void*>(&words[before]), static_cast<const void*>(&argument), sizeof(T));
  }
#endif
}

}  // namespace troupe::emulation

namespace troupe::gpu {

template <class... Parameters>
cudaError_t enqueue_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                           cudaStream_t stream, Parameters... arguments) {
  std::vector<const void*> words;
  (emulation::collect_words(arguments, words), ...);
  return emulation::launch_kernel(
      {reinterpret_cast<const void*>(kernel), grid, block, shared_bytes, [=] { kernel(arguments...); }}, words, stream);
}

template <class T = std::byte>
T* dynamic_shared() {
  return static_cast<T*>(emulation::dynamic_shared_memory());
}

inline void mma_bf16(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int line = __builtin_LINE()) {
  emulation::multiply_fragments(sum, a, b0, b1, line);
}

inline void ldmatrix_x4(uint32_t (&out)[4], const void* row, int line = __builtin_LINE()) {
  emulation::load_matrices(out, false, row, line);
}
inline void ldmatrix_x4_trans(uint32_t (&out)[4], const void* row, int line = __builtin_LINE()) {
  emulation::load_matrices(out, true, row, line);
}

inline void cp_async_16(void* shared, const void* global, bool reads = true) {
  if (reinterpret_cast<uintptr_t>(global) % 16 != 0) emulation::end_kernel("a misaligned address in global memory");
  emulation::start_copy(shared, reads ? *static_cast<const uint4*>(global) : uint4{});
}
inline void cp_async_commit() {
  emulation::commit_copies();
}
template <int pending>
void cp_async_wait() {
  emulation::await_copies(pending);
}

inline uint32_t pack_bf16(float low, float high) {
  const auto rounded = [](float value) {
    const uint32_t bits = __float_as_uint(value);
    return std::isnan(value) ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
  return (bits & mask) | set;
}

inline uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
  const auto fused = [&](int shift) {
    const auto half = [&](uint32_t pair) -> double { return __uint_as_float(pair >> shift << 16); };
    const double exact = half(a) * half(b) + half(c);
    const auto narrowed = static_cast<float>(exact);
    return narrowed == exact ? narrowed : __bfloat162float(__double2bfloat16(exact));
  };
  return pack_bf16(fused(0), fused(16));
}

inline float fast_exp2(float exponent) {
  const float power = std::exp2(exponent);
  return power < FLT_MIN ? 0 : power;
}

}  // namespace troupe::gpu
