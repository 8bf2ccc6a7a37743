#pragma once

// All that only nvcc can compile. Include primitives.cuh instead. Below, g is lane / 4 and t is lane % 4, and a
// register holds two neighbouring bf16 numbers, the first in its low half.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Static shared memory, aligned to 16 bytes and not initialised: `TROUPE_SHARED(partial_sums, float[32]);`.
#define TROUPE_SHARED(name, ...) __shared__ __align__(16) std::type_identity_t<__VA_ARGS__> name

namespace troupe::gpu {

template <class... Parameters>
cudaError_t enqueue_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                           cudaStream_t stream, Parameters... arguments) {
  void* addresses[] = {&arguments..., nullptr};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid, block, addresses, shared_bytes, stream);
}

// The launch's `shared_bytes`, aligned to 16 bytes and not initialised.
template <class T = std::byte>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// sum[16 x 8] += a[16 x 16] * b[16 x 8], by a whole warp.
//   a[0]: row g, columns 2t and 2t+1.  a[1]: row g+8.  a[2]: row g, columns 2t+8 and 2t+9.  a[3]: row g+8 of those.
//   b0: rows 2t and 2t+1 of column g.  b1: rows 2t+8 and 2t+9.
//   sum[0] and sum[1]: row g, columns 2t and 2t+1.  sum[2] and sum[3]: row g+8.
__device__ __forceinline__ void mma_bf16(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A whole warp loads four 8 x 8 matrices of 16-bit numbers from shared memory. Lane 8m + r gives the address of
// matrix m's row r, aligned to 16 bytes. out[m] is row g, columns 2t and 2t+1; with _trans, rows 2t and 2t+1 of
// column g.
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}
__device__ __forceinline__ void ldmatrix_x4_trans(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// Starts copying 16 bytes from global to shared memory, both aligned to 16. Unless `reads`, it writes zeros and reads
// nothing. The bytes arrive by this thread's wait; other threads need a barrier after that.
__device__ __forceinline__ void cp_async_16(void* shared, const void* global, bool reads = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(reads ? 16 : 0)
               : "memory");
}
// Makes a group, which may be empty, of this thread's copies since the last one.
__device__ __forceinline__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
// Waits for all of this thread's groups but the newest `pending`.
template <int pending>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory");
}

// Rounds to the nearest, ties to even.
__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// a * b + c on bf16 pairs, rounded once.
__device__ __forceinline__ uint32_t fma_bf16x2(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

// (bits & mask) | set. Given two constants, the compiler would make two instructions of it.
__device__ __forceinline__ uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
  return result;
}

// Within 2 units in the last place; results too small to be normal are 0.
__device__ __forceinline__ float fast_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

}  // namespace troupe::gpu
