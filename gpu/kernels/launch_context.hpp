#pragma once

// What all launches share. Like their own headers, it needs no CUDA.

#include <cstddef>
#include <cstdint>

struct CUstream_st;  // NOLINT(readability-identifier-naming): what a cudaStream_t points to

namespace troupe::gpu {

// Launches allocate nothing and never wait, so a graph can capture them. A failed one shows in cudaGetLastError.
struct LaunchContext {
  CUstream_st* stream = nullptr;
  int32_t multiprocessors = 0;
  // On a 256-byte boundary, and as large as the operation's `*_scratch_bytes`. It keeps nothing between operations.
  std::byte* scratch = nullptr;
};

// Rows in device memory, `stride` numbers apart. Those of bf16, held as uint16_t, start on 16-byte boundaries.
// What lies between a row's end and the next row is neither used nor changed.
template <typename Number>
struct RowsView {
  Number* data = nullptr;
  int32_t stride = 0;
};

}  // namespace troupe::gpu
