#pragma once

#include "base/error.hpp"

namespace troupe {

class GpuBackend;

// Loads libtroupe_cuda.so from beside the program or from ../lib/troupe, and leaves it loaded.
// The error names CUDA and what is missing.
Result<GpuBackend*> load_gpu_backend();

}  // namespace troupe
