#pragma once

// The best that this machine does at the two things that bound inference. Each figure is the best of many short
// trials, so that other processes lower it as little as possible.

#include <span>

#include "cpu/cpu_device.hpp"

namespace troupe::bench {

struct Ceilings {
  double read_bytes_per_second = 0;
  // Without bf16 instructions, the f32 arithmetic that takes their place.
  double bf16_flops_per_second = 0;
};

// Reads `--threads N` and `--instruction-set NAME`. Threads get the first cores that the process may use, if it has
// enough.
Result<CpuOptions> parse_options(std::span<char*> arguments);

// Takes about a second.
Result<Ceilings> measure_ceilings(const CpuOptions& options);

}  // namespace troupe::bench
