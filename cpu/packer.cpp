#include "cpu/packer.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "device/bf16.hpp"

namespace troupe::cpu {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints, pairs and KV blocks are little-endian");

void pack_bias(const PanelLayout& layout, const Matrix& matrix, int32_t first_column, std::byte* out) {
  if (!matrix.shape.has_bias) return;
  const std::vector<float> bias = matrix.read_bias();
  const int32_t width = layout.panel_outputs();
  for (int32_t output = 0; output < layout.shape.outputs; ++output) {
    reinterpret_cast<float*>(out + layout.bias_offset(output / width))[first_column + output % width] = bias.at(output);
  }
}

}  // namespace

void Packer::write_words(const PanelLayout& layout, const PanelRows& rows, size_t first_byte, size_t bytes,
                         std::byte* out) const {
  const size_t stride = layout.shape.row_bytes();
  const std::byte* in = rows.codes.data() + first_byte;
  const size_t words = bytes / sizeof(Pair);
  auto* pairs = reinterpret_cast<Pair*>(out);
  machine_.kernels.transpose(in, stride, layout.columns, static_cast<int32_t>(words), pairs, layout.columns);
  if (bytes % sizeof(Pair) == 0) return;
  for (int32_t column = 0; column < layout.columns; ++column) {
    std::memcpy(pairs + words * layout.columns + column, in + column * stride + words * sizeof(Pair),
                bytes % sizeof(Pair));
  }
}

void Packer::write_panel(const PanelLayout& layout, const PanelRows& rows, std::byte* out) const {
  const size_t row_bytes = layout.shape.row_bytes();
  if (!layout.quantised()) return write_words(layout, rows, 0, row_bytes, out);

  const int32_t groups = layout.shape.row_scales();
  const size_t group_bytes = sizeof(Pair) * layout.group_runs() * layout.run_words();
  for (int32_t group = 0; group < groups; ++group) {
    for (int32_t column = 0; column < layout.columns; ++column, out += layout.scale_bytes()) {
      const float scale = rows.scales[column * groups + group];
      if (layout.scale_bytes() == sizeof(float)) {
        *reinterpret_cast<float*>(out) = scale;
      } else {
        *reinterpret_cast<uint16_t*>(out) = narrow_to_bf16(scale);
      }
    }
    const size_t bytes = std::min(group_bytes, row_bytes - group * group_bytes);
    write_words(layout, rows, group * group_bytes, bytes, out);
    out += bytes * layout.columns;
  }
}

void Packer::pack_matrix(const PanelLayout& layout, const Matrix& matrix, const Matrix* up, std::byte* out) {
  const size_t row_bytes = layout.shape.row_bytes();
  const size_t row_scales = layout.shape.row_scales();
  const int32_t width = layout.panel_outputs();
  rows_.resize(machine_.pool.threads());
  machine_.pool.run(layout.panels(), [&](Task task) {
    PanelRows& rows = rows_[task.thread];
    const int32_t first = task.index * width;
    const int32_t count = std::min(width, layout.shape.outputs - first);
    if (count < width) {
      rows.codes.clear();
      rows.scales.clear();
    }
    rows.codes.resize(layout.columns * row_bytes);
    rows.scales.resize(layout.columns * row_scales);
    matrix.read(first, count, rows.codes.data(), rows.scales.data());
    if (up != nullptr)
      up->read(first, count, rows.codes.data() + width * row_bytes, rows.scales.data() + width * row_scales);
    write_panel(layout, rows, out + layout.panel_offset(task.index));
  });

  pack_bias(layout, matrix, 0, out);
  if (up != nullptr) pack_bias(layout, *up, width, out);
  if (matrix.release) matrix.release();
  if (up != nullptr && up->release) up->release();
}

void Packer::pack_experts(const ExpertsLayout& layout, const ExpertWeights& weights, std::byte* out) {
  if (layout.shape.routing.has_bias) {
    const std::vector<float> bias = weights.read_bias();
    TROUPE_ASSERT(std::ssize(bias) == layout.shape.routing.experts);
    std::ranges::copy(bias, reinterpret_cast<float*>(out));
  }
  for (int32_t index = 0; index < layout.shape.count; ++index) {
    const ExpertWeights::Expert expert = weights.expert(index);
    TROUPE_ASSERT(expert.gate.shape == layout.shape.gate && expert.up.shape == layout.shape.gate &&
                  expert.down.shape == layout.shape.down);
    pack_matrix(layout.gated, expert.gate, &expert.up, out + layout.gated_offset(index));
    pack_matrix(layout.down, expert.down, nullptr, out + layout.down_offset(index));
  }
}

void Packer::pack_latent_heads(const LatentLayout& layout, const Matrix& matrix, std::byte* out) {
  const int32_t plain_dim = layout.keys.shape.inputs;
  const size_t latent_dim = matrix.shape.inputs;
  std::vector<uint16_t> keys(plain_dim * latent_dim);
  for (int32_t head = 0; head < layout.heads; ++head) {
    const int32_t first_key = head * (plain_dim + layout.values.shape.outputs);
    matrix.read(first_key, plain_dim, reinterpret_cast<std::byte*>(keys.data()), nullptr);
    const auto read_keys = [&](int32_t first, int32_t count, std::byte* codes, float* /*scales*/) {
      auto* row = reinterpret_cast<uint16_t*>(codes);
      for (int32_t output = first; output < first + count; ++output) {
        for (int32_t input = 0; input < plain_dim; ++input) *row++ = keys[input * latent_dim + output];
      }
    };
    const auto read_values = [&](int32_t first, int32_t count, std::byte* codes, float* scales) {
      matrix.read(first_key + plain_dim + first, count, codes, scales);
    };
    pack_matrix(layout.keys, {layout.keys.shape, read_keys}, nullptr, out + layout.key_offset(head));
    pack_matrix(layout.values, {layout.values.shape, read_values}, nullptr, out + layout.value_offset(head));
  }
  if (matrix.release) matrix.release();
}

void unpack_row(const CpuLinear& linear, int32_t output, float* out) {
  const PanelLayout& layout = linear.layout;
  const auto* pair = reinterpret_cast<const Pair*>(linear.memory.get() + layout.panel_offset(output / layout.columns));
  pair += output % layout.columns;
  for (int32_t i = 0; i < layout.shape.inputs; i += 2, pair += layout.columns) {
    out[i] = widen_bf16(*pair & 0xffffU);
    out[i + 1] = widen_bf16(*pair >> 16U);
  }
}

}  // namespace troupe::cpu
