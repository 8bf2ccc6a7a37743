#pragma once

// What the opaque types of device/ are on a CPU. Whatever pads a tensor is zero.

#include <memory>
#include <span>
#include <vector>

#include "base/units.hpp"
#include "cpu/arena.hpp"
#include "cpu/kernels.hpp"
#include "cpu/thread_pool.hpp"
#include "device/device.hpp"

namespace troupe::cpu {

// What all the work of one device shares.
struct Machine {
  const Kernels& kernels;
  std::unique_ptr<ThreadPool> pool;
  Arena arena;
};

inline int32_t pad_columns(int32_t columns) {
  return divide_up(columns, column_multiple) * column_multiple;
}

struct CpuActivations final : Activations {
  std::shared_ptr<std::byte> memory;
  int32_t rows = 0;
  int32_t columns = 0;
  size_t element_bytes = 0;
  size_t stride_bytes = 0;
  std::vector<Remainders> remainders;  // one a row of operands
  bool normalised = false;             // a norm wrote the rows last, so the remainders are theirs

  RowView view(int32_t row, int32_t column = 0) const {
    return {memory.get() + row * stride_bytes + column * element_bytes, stride_bytes};
  }
  float* floats(int32_t row) const { return reinterpret_cast<float*>(view(row).data); }
};

struct CpuNorm final : Norm {
  std::shared_ptr<float> weights;
  float epsilon = 0;
};

// Outputs are cut into panels, each of which a kernel reads from start to end.
struct CpuLinear final : Linear {
  std::shared_ptr<Pair> weights;  // [panel][pair of inputs][column]
  std::shared_ptr<float> bias;    // [panel][column]
  int32_t inputs = 0;
  int32_t outputs = 0;
  int32_t panel_columns = 0;
  bool gated = false;

  int32_t pairs() const { return divide_up(inputs, 2); }
  int32_t panel_outputs() const { return gated ? panel_columns / 2 : panel_columns; }
  int32_t panels() const { return divide_up(outputs, panel_outputs()); }
  size_t panel_bytes() const { return sizeof(Pair) * pairs() * panel_columns; }
  Pair* panel(int32_t index) const { return weights.get() + static_cast<size_t>(index) * pairs() * panel_columns; }
  float* panel_bias(int32_t index) const { return bias.get() + static_cast<size_t>(index) * panel_columns; }

  // The weights of one output, and the zero that pads an odd number of them.
  void unpack(int32_t output, float* out) const;
};

inline const CpuActivations& on_cpu(const Activations& activations) {
  return static_cast<const CpuActivations&>(activations);
}

inline CpuActivations& on_cpu(Activations& activations) {
  return static_cast<CpuActivations&>(activations);
}

inline const CpuLinear& on_cpu(const Linear& linear) {
  return static_cast<const CpuLinear&>(linear);
}

inline NormView view_of(const Norm* norm) {
  if (norm == nullptr) return {};
  const auto* own = static_cast<const CpuNorm*>(norm);
  return {own->weights.get(), own->epsilon};
}

// If gated, the parts are gate and up.
Result<std::unique_ptr<Linear>> pack_linear(Machine& machine, std::span<const LinearPart> parts, bool gated);
Result<std::unique_ptr<Norm>> pack_norm(Machine& machine, const HostTensor& weights, float epsilon);
Result<std::unique_ptr<Activations>> allocate_activations(Machine& machine, Format format, int32_t rows,
                                                          int32_t columns);

}  // namespace troupe::cpu
