#pragma once

// Shares one layer's attention among threads. However the work is cut, the kernels give the same bits.

#include <span>
#include <vector>

#include "cpu/tensors.hpp"

namespace troupe::cpu {

class PagedAttention {
 public:
  PagedAttention(Machine& machine, const StreamShape& shape);

  // Needed before the first step, and whenever the number of threads has changed.
  void fit_threads();
  void attach(std::span<std::byte> pool) { pool_ = pool; }
  void begin(const StepBatch& batch);
  void run(Rows rows, const CpuActivations& qkv, const AttentionLayer& layer, const CpuActivations& out);

 private:
  struct Token {
    const SequenceSpan* span = nullptr;
    int32_t position = 0;
  };
  // Consecutive tokens of one span that attend together.
  struct Run {
    int32_t row = 0;
    int32_t out_row = 0;
    int32_t tokens = 0;
  };
  struct Piece {
    int32_t tile = 0;
    int32_t segment = 0;
  };
  struct alignas(64) CacheLine {
    float values[16];
  };

  void check_blocks(const SequenceSpan& span) const;
  void add_to_runs(std::vector<Run>& runs, int32_t row, int32_t out_row) const;
  void compute_turns(int32_t row);
  void store_kv(int32_t row, const CpuActivations& qkv, const AttentionLayer& layer);
  AttentionTile make_tile(const Run& run, int32_t kv_head, const CpuActivations& qkv, const AttentionLayer& layer,
                          const CpuActivations& out);
  bool cut_into_segments();
  float* turns(int32_t row) { return &turns_[static_cast<size_t>(row) * shape_.kv.head_dim]; }
  float* scratch(Task task) { return scratch_[task.thread].front().values; }

  Machine& machine_;
  StreamShape shape_;
  int32_t group_heads_;
  int32_t partial_floats_;
  std::span<std::byte> pool_;

  std::vector<Token> tokens_;
  std::vector<float> turns_;  // [row][cosines, then sines]
  std::vector<Run> all_runs_;
  std::vector<Run> sampled_runs_;
  std::vector<AttentionTile> tiles_;
  std::vector<std::vector<CacheLine>> scratch_;  // one a thread

  // For tiles that are shared by segment.
  std::vector<Piece> pieces_;
  std::vector<CacheLine> partials_;
  std::vector<float*> tile_partials_;
};

}  // namespace troupe::cpu
