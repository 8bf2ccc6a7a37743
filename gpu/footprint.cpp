#include "gpu/footprint.hpp"

#include "gpu/memory_layout.hpp"

namespace troupe::gpu {
namespace {

// Estimates, none of them measured.
constexpr uint64_t context_bytes = 576 * MiB;
constexpr uint64_t nccl_group_bytes = 512 * MiB;
// The driver hands out pages of 2 MiB, and a few of each layer's weights end within one.
constexpr uint64_t slack_bytes = 64 * MiB;
constexpr uint64_t layer_slack_bytes = 2 * MiB;

class GpuFootprint final : public Footprint {
 public:
  uint64_t linear(const MatrixShape& shape) const override { return LinearLayout(shape, false).bytes; }
  uint64_t gated_linear(const MatrixShape& shape) const override { return LinearLayout(shape, true).bytes; }
  uint64_t norm(int32_t columns) const override { return norm_bytes(columns); }
  uint64_t experts(const ExpertsShape& shape) const override { return ExpertsLayout(shape).bytes; }
  uint64_t latent_heads(const MatrixShape& shape, int32_t heads, const LatentShape& latent) const override {
    return latent_heads_bytes(shape, heads, latent);
  }
  uint64_t activations(Format format, int32_t rows, int32_t columns) const override {
    return activations_bytes(format, rows, columns);
  }
  uint64_t stream(const StreamShape& shape) const override { return StreamLayout(shape).bytes; }

  uint64_t reserve(const StreamShape& shape) const override {
    uint64_t bytes = context_bytes + late_runtime_bytes + slack_bytes;
    for (const KvGroup& group : shape.kv.groups) bytes += group.layers.size() * layer_slack_bytes;
    const int32_t groups = (shape.stage_ranks > 1 ? 1 : 0) + (shape.pipeline_stages > 1 ? 1 : 0);
    return groups == 0 ? bytes : bytes + groups * nccl_group_bytes + late_nccl_bytes;
  }
};

}  // namespace
}  // namespace troupe::gpu

const troupe::Footprint& troupe::gpu_footprint() {
  static const gpu::GpuFootprint footprint;
  return footprint;
}
