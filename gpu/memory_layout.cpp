#include "gpu/memory_layout.hpp"

#include <algorithm>

#include "gpu/kernels/attention.hpp"
#include "gpu/kernels/mix_experts.hpp"
#include "gpu/kernels/rowwise.hpp"
#include "gpu/kernels/sampling.hpp"

namespace troupe::gpu {
namespace {

// What NVIDIA recommends for Hopper.
constexpr size_t most_workspace_bytes = 32 * MiB;
// A gated bf16 product is cut into runs of rows whose f32 results fit in this.
constexpr size_t most_gating_bytes = 128 * MiB;
// What a step has room for, for each sample that it may hold.
constexpr size_t usual_edits = 2048;
constexpr size_t usual_tops = 32;

size_t aligned(size_t bytes) {
  return divide_up<size_t>(bytes, 256) * 256;
}

size_t product_scratch(const MatrixShape& shape, int32_t rows) {
  if (shape.format.type != WeightType::bf16) return product_scratch_bytes({shape}, rows);
  const size_t gated_row_bytes = 2 * row_bytes(Format::f32, divide_up(shape.outputs, 2));
  return std::max(gated_row_bytes, std::min(rows * gated_row_bytes, most_gating_bytes));
}

size_t gathering_scratch(const StreamShape& shape) {
  if (shape.stage_ranks == 1) return 0;
  const size_t columns = static_cast<size_t>(divide_up(shape.vocab_size, shape.stage_ranks)) * shape.stage_ranks;
  return std::min(shape.limits.samples, gathered_rows) * columns * sizeof(float);
}

}  // namespace

LinearLayout::LinearLayout(const MatrixShape& shape, bool gated)
    : packed(shape.format.type != WeightType::bf16),
      half_rows(gated && !packed ? operand_stride(shape.outputs) : shape.outputs) {
  const size_t rows = static_cast<size_t>(gated ? 2 : 1) * half_rows;
  bias = aligned(packed ? PackedShape{shape, gated}.bytes() : rows * row_bytes(Format::operand, shape.inputs));
  bytes = bias + aligned(shape.has_bias ? rows * sizeof(float) : 0);
}

ExpertsLayout::ExpertsLayout(const ExpertsShape& shape)
    : bias(aligned(shape.count * PackedExperts(shape).expert_bytes())),
      bytes(bias + aligned(shape.routing.has_bias ? shape.routing.experts * sizeof(float) : 0)) {}

size_t norm_bytes(int32_t columns) {
  return aligned(row_bytes(Format::f32, columns));
}

size_t latent_heads_bytes(const MatrixShape& shape, int32_t heads, const LatentShape& latent) {
  return aligned(heads * PackedLatentHeads(shape.inputs, latent).head_bytes());
}

size_t row_bytes(Format format, int32_t columns) {
  return operand_stride(columns) * (format == Format::f32 ? sizeof(float) : sizeof(uint16_t));
}

size_t activations_bytes(Format format, int32_t rows, int32_t columns) {
  return aligned(rows * row_bytes(format, columns));
}

StepInputsLayout::StepInputsLayout(const StreamShape& shape) {
  ScratchLayout layout;
  layout.add<int32_t>(2);
  tokens = layout.add<StepToken>(shape.limits.tokens);
  sampled_rows = layout.add<int32_t>(shape.limits.samples);
  attention_plan = layout.add<std::byte>(attention_plan_bytes(shape));
  bytes = layout.bytes();
}

SamplingLayout::SamplingLayout(const StreamShape& shape) {
  const size_t samples = shape.vocab_size > 0 ? shape.limits.samples : 0;
  const size_t vocab = shape.vocab_size;
  // One row may always have an entry for every token.
  const auto entries = [&](size_t usual) { return std::min(samples * vocab, vocab + samples * usual); };
  mask_bytes = divide_up<size_t>(vocab, 64) * sizeof(uint64_t);
  input_bytes = aligned(samples * (sizeof(SampleOrder) + mask_bytes) + entries(usual_edits) * sizeof(LogitEdit));
  most_tops = static_cast<int32_t>(entries(usual_tops));
  result_bytes = aligned(samples * sizeof(Drawn) + most_tops * sizeof(ScoredToken));
}

StreamLayout::StreamLayout(const StreamShape& shape) {
  const int32_t rows = std::max(shape.limits.tokens, shape.limits.samples);
  const SamplingLayout sampling(shape);
  scratch_bytes = std::max({attention_scratch_bytes(shape), sampling.input_bytes, gathering_scratch(shape)});
  if (shape.experts) scratch_bytes = std::max(scratch_bytes, experts_scratch_bytes(*shape.experts, rows));
  for (const MatrixShape& product : shape.products) {
    scratch_bytes = std::max(scratch_bytes, product_scratch(product, rows));
    if (product.format.type != WeightType::bf16) continue;
    // More than the matrix itself would be of no use.
    workspace_bytes =
        std::max(workspace_bytes, std::min<size_t>(LinearLayout(product, false).bytes, most_workspace_bytes));
  }
  scratch_bytes = aligned(scratch_bytes);

  ScratchLayout layout;
  layout.add<std::byte>(scratch_bytes);
  workspace = layout.add<std::byte>(workspace_bytes);
  frequencies = layout.add<float>(shape.rotation.frequencies.size());
  step_inputs = layout.add<std::byte>(StepInputsLayout(shape).bytes);
  sampling_results = layout.add<std::byte>(sampling.result_bytes);
  kv_staging = layout.add<std::byte>(kv_staging_bytes);
  bytes = layout.bytes();
}

}  // namespace troupe::gpu
