#include "cpu/tensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "cpu/bf16.hpp"

namespace troupe::cpu {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints, pairs and KV blocks are little-endian");

float from_f16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16U;
  const uint32_t magnitude = (bits & 0x7fffU) << 13U;
  if ((bits & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  // The product moves the exponent from one bias to the other, and is right for subnormal numbers too.
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

template <class T>
T read(const HostTensor& tensor, size_t index) {
  T value{};
  std::memcpy(&value, tensor.data + index * sizeof value, sizeof value);
  return value;
}

float element(const HostTensor& tensor, size_t index) {
  if (tensor.dtype == DType::f32) return read<float>(tensor, index);
  const auto bits = read<uint16_t>(tensor, index);
  return tensor.dtype == DType::bf16 ? from_bf16(bits) : from_f16(bits);
}

// A row of one part's weights. No part: a column that only pads the panel.
struct SourceRow {
  const LinearPart* part = nullptr;
  size_t row = 0;
};

SourceRow source_of(const CpuLinear& linear, std::span<const LinearPart> parts, int32_t panel, int32_t column) {
  const int32_t width = linear.panel_outputs();
  size_t output = static_cast<size_t>(panel) * width + column % width;
  if (output >= static_cast<size_t>(linear.outputs)) return {};
  if (linear.gated) return {&parts[column / width], output};
  const LinearPart* part = parts.data();
  for (; output >= static_cast<size_t>(part->weights.shape[0]); ++part) output -= part->weights.shape[0];
  return {part, output};
}

void pack_panel(const CpuLinear& linear, std::span<const LinearPart> parts, int32_t panel) {
  // The panel is written a few inputs at a time, so that the scattered stores stay in the first cache.
  constexpr int32_t run_inputs = 256;
  const size_t columns = linear.panel_columns;
  for (int32_t first = 0; first < linear.inputs; first += run_inputs) {
    const int32_t count = std::min(run_inputs, linear.inputs - first);
    for (int32_t column = 0; column < linear.panel_columns; ++column) {
      const auto [part, row] = source_of(linear, parts, panel, column);
      if (part == nullptr) continue;
      if (first == 0 && part->bias) linear.panel_bias(panel)[column] = element(*part->bias, row);

      std::array<uint16_t, run_inputs + 1> run;
      const size_t start = row * linear.inputs + first;
      if (part->weights.dtype == DType::bf16) {
        std::memcpy(run.data(), part->weights.data + start * sizeof(uint16_t), count * sizeof(uint16_t));
      } else {
        for (int32_t i = 0; i < count; ++i) run[i] = to_bf16(element(part->weights, start + i));
      }
      run[count] = 0;
      Pair* out = linear.panel(panel) + first / 2 * columns + column;
      for (int32_t i = 0; i < count; i += 2, out += columns) std::memcpy(out, &run[i], sizeof(Pair));
    }
  }
}

}  // namespace

void CpuLinear::unpack(int32_t output, float* out) const {
  const Pair* pair = panel(output / panel_columns) + output % panel_columns;
  for (int32_t i = 0; i < inputs; i += 2, pair += panel_columns) {
    out[i] = from_bf16(*pair & 0xffffU);
    out[i + 1] = from_bf16(*pair >> 16U);
  }
}

Result<std::unique_ptr<Linear>> pack_linear(Machine& machine, std::span<const LinearPart> parts, bool gated) {
  auto linear = std::make_unique<CpuLinear>();
  linear->inputs = static_cast<int32_t>(parts.front().weights.shape[1]);
  for (const LinearPart& part : gated ? parts.first(1) : parts) {
    linear->outputs += static_cast<int32_t>(part.weights.shape[0]);
  }
  linear->panel_columns = machine.kernels.panel_columns;
  linear->gated = gated;

  const size_t columns = static_cast<size_t>(linear->panels()) * linear->panel_columns;
  linear->bias = TROUPE_TRY(machine.arena.allocate<float>(columns));
  linear->weights = TROUPE_TRY(machine.arena.allocate<Pair>(columns * linear->pairs()));
  machine.pool->run(linear->panels(), [&](Task task) { pack_panel(*linear, parts, task.index); });
  return linear;
}

Result<std::unique_ptr<Norm>> pack_norm(Machine& machine, const HostTensor& weights, float epsilon) {
  const auto columns = static_cast<int32_t>(weights.shape[0]);
  auto norm = std::make_unique<CpuNorm>();
  norm->weights = TROUPE_TRY(machine.arena.allocate<float>(pad_columns(columns)));
  norm->epsilon = epsilon;
  for (int32_t i = 0; i < columns; ++i) norm->weights.get()[i] = element(weights, i);
  return norm;
}

Result<std::unique_ptr<Activations>> allocate_activations(Machine& machine, Format format, int32_t rows,
                                                          int32_t columns) {
  auto activations = std::make_unique<CpuActivations>();
  activations->rows = rows;
  activations->columns = columns;
  activations->element_bytes = format == Format::f32 ? sizeof(float) : machine.kernels.operand_bytes;
  activations->stride_bytes = pad_columns(columns) * activations->element_bytes;
  // Rows that are a multiple of 1 KiB apart would compete for a few sets of the cache.
  if (activations->stride_bytes % KiB == 0) activations->stride_bytes += 64;
  activations->memory = TROUPE_TRY(machine.arena.allocate<std::byte>(rows * activations->stride_bytes));
  if (format == Format::operand) activations->remainders.resize(rows);
  return activations;
}

}  // namespace troupe::cpu
