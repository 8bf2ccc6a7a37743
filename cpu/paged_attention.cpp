#include "cpu/paged_attention.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::cpu {
namespace {

// Enough queries to repay bringing a segment into the cache.
constexpr int32_t run_tokens = 16;
// With fewer tiles a thread than this, some threads would idle, so tiles are shared by segment.
constexpr int32_t tiles_to_balance = 4;
constexpr size_t partial_bytes_per_thread = 2 * MiB;
constexpr int32_t line_floats = 16;

}  // namespace

PagedAttention::PagedAttention(Machine& machine, const StreamShape& shape)
    : machine_(machine),
      shape_(shape),
      group_heads_(shape.heads / shape.kv.kv_heads),
      partial_floats_(partial_header + pad_columns(shape.kv.head_dim)),
      turns_(static_cast<size_t>(shape.limits.tokens) * shape.kv.head_dim) {
  TROUPE_ASSERT(!shape.spread_heads || can_spread(shape.kv.head_dim));
  const size_t most_runs = std::max(shape.limits.tokens, shape.limits.samples);
  tokens_.reserve(shape.limits.tokens);
  all_runs_.reserve(most_runs);
  sampled_runs_.reserve(most_runs);
  tiles_.reserve(most_runs * shape.kv.kv_heads);
}

void PagedAttention::fit_threads() {
  const int32_t threads = machine_.pool->threads();
  scratch_.resize(threads, std::vector<CacheLine>(3 * run_tokens * group_heads_ * partial_floats_ / line_floats));
  partials_.resize(threads * partial_bytes_per_thread / sizeof(CacheLine));
  pieces_.reserve(partials_.size() * line_floats / group_heads_ / partial_floats_);
  tile_partials_.reserve(static_cast<size_t>(tiles_to_balance) * threads);
}

void PagedAttention::begin(const StepBatch& batch) {
  tokens_.clear();
  for (const SequenceSpan& span : batch.spans) {
    check_blocks(span);
    for (int32_t i = 0; i < span.token_count; ++i) tokens_.push_back({&span, span.first_position + i});
  }
  TROUPE_ASSERT(tokens_.size() == batch.tokens.size());
  const auto rows = static_cast<int32_t>(tokens_.size());

  all_runs_.clear();
  for (int32_t row = 0; row < rows; ++row) add_to_runs(all_runs_, row, row);
  sampled_runs_.clear();
  for (int32_t i = 0; i < std::ssize(batch.samples); ++i) add_to_runs(sampled_runs_, batch.samples[i].row, i);
  machine_.pool->for_each(rows, 16, [&](int32_t row) { compute_turns(row); });
}

void PagedAttention::check_blocks(const SequenceSpan& span) const {
  TROUPE_ASSERT(span.first_position >= 0 && span.block_tables.size() == shape_.kv.groups.size());
  const auto pool_blocks = static_cast<int64_t>(pool_.size() / shape_.kv.block_bytes());
  const int32_t end = divide_up(span.first_position + span.token_count, block_tokens);
  for (size_t group = 0; group < span.block_tables.size(); ++group) {
    const std::vector<BlockId>& table = span.block_tables[group];
    TROUPE_ASSERT(end <= std::ssize(table));
    for (int32_t i = shape_.kv.groups[group].first_needed_block(span.first_position); i < end; ++i) {
      TROUPE_ASSERT(table[i] >= 0 && table[i] < pool_blocks);
    }
  }
}

void PagedAttention::add_to_runs(std::vector<Run>& runs, int32_t row, int32_t out_row) const {
  if (!runs.empty()) {
    Run& last = runs.back();
    if (last.row + last.tokens == row && last.tokens < run_tokens && tokens_[last.row].span == tokens_[row].span) {
      ++last.tokens;
      return;
    }
  }
  runs.push_back({row, out_row, 1});
}

void PagedAttention::compute_turns(int32_t row) {
  const Rotation& rotation = shape_.rotation;
  const size_t half = rotation.frequencies.size();
  for (size_t i = 0; i < half; ++i) {
    // Models are trained with the angle rounded to f32.
    const float angle = static_cast<float>(tokens_[row].position) * rotation.frequencies[i];
    turns(row)[i] = std::cos(angle) * rotation.scale;
    turns(row)[half + i] = std::sin(angle) * rotation.scale;
  }
}

void PagedAttention::store_kv(int32_t row, const CpuActivations& qkv, const AttentionLayer& layer) {
  const KvLayout& kv = shape_.kv;
  const auto [span, position] = tokens_[row];
  std::byte* block = &pool_[span->block_tables[layer.group][position / block_tokens] * kv.block_bytes()];
  for (int32_t head = 0; head < kv.kv_heads; ++head) {
    const float* key = qkv.floats(row) + (shape_.heads + head) * kv.head_dim;
    machine_.kernels.store_kv({.key = key,
                               .value = key + kv.kv_heads * kv.head_dim,
                               .turns = turns(row),
                               .norm = view_of(layer.key_norm),
                               .spread = shape_.spread_heads,
                               .head_dim = kv.head_dim,
                               .slice = block + kv.slice_offset(layer.layer_in_group, head),
                               .slot = position % block_tokens,
                               .last = position + 1 == span->first_position + span->token_count});
  }
}

AttentionTile PagedAttention::make_tile(const Run& run, int32_t kv_head, const CpuActivations& qkv,
                                        const AttentionLayer& layer, const CpuActivations& out) {
  const KvLayout& kv = shape_.kv;
  const KvGroup& group = kv.groups[layer.group];
  const auto [span, position] = tokens_[run.row];
  const int32_t column = kv_head * group_heads_ * kv.head_dim;
  const int32_t first_segment = group.first_visible(position) / segment_tokens;
  return {.queries = qkv.view(run.row, column),
          .turns = turns(run.row),
          .norm = view_of(layer.query_norm),
          .spread = shape_.spread_heads,
          .tokens = run.tokens,
          .group_heads = group_heads_,
          .head_dim = kv.head_dim,
          .partial_floats = partial_floats_,
          .first_position = position,
          .window = group.window,
          .first_segment = first_segment,
          .segments = divide_up(position + run.tokens, segment_tokens) - first_segment,
          .blocks = span->block_tables[layer.group].data(),
          .slices = pool_.data() + kv.slice_offset(layer.layer_in_group, kv_head),
          .block_bytes = kv.block_bytes(),
          .out = out.view(run.out_row, column)};
}

// False if whole tiles keep the threads busy, or their partial results would not fit.
bool PagedAttention::cut_into_segments() {
  const int32_t threads = machine_.pool->threads();
  if (threads == 1 || std::ssize(tiles_) >= tiles_to_balance * threads) return false;
  pieces_.clear();
  tile_partials_.clear();
  size_t lines = 0;
  for (int32_t index = 0; index < std::ssize(tiles_); ++index) {
    const AttentionTile& tile = tiles_[index];
    const size_t needed = static_cast<size_t>(tile.segments) * tile.tokens * group_heads_ * partial_floats_;
    if (lines + needed / line_floats > partials_.size()) return false;
    tile_partials_.push_back(partials_[lines].values);
    lines += needed / line_floats;
    for (int32_t segment = 0; segment < tile.segments; ++segment) pieces_.push_back({index, segment});
  }
  return pieces_.size() > tiles_.size();
}

void PagedAttention::run(Rows rows, const CpuActivations& qkv, const AttentionLayer& layer, const CpuActivations& out) {
  ThreadPool& threads = *machine_.pool;
  const Kernels& kernels = machine_.kernels;
  threads.for_each(static_cast<int32_t>(tokens_.size()), 4, [&](int32_t row) { store_kv(row, qkv, layer); });

  tiles_.clear();
  for (int32_t kv_head = 0; kv_head < shape_.kv.kv_heads; ++kv_head) {
    for (const Run& run : rows == Rows::all ? all_runs_ : sampled_runs_) {
      tiles_.push_back(make_tile(run, kv_head, qkv, layer, out));
    }
  }
  const auto tiles = static_cast<int32_t>(tiles_.size());
  for (int32_t i = 1; i < tiles; ++i) tiles_[i - 1].next = &tiles_[i];
  if (!cut_into_segments()) {
    threads.run(tiles, [&](Task task) { kernels.attend(tiles_[task.index], scratch(task)); });
    return;
  }
  threads.run(static_cast<int32_t>(pieces_.size()), [&](Task task) {
    const Piece piece = pieces_[task.index];
    kernels.attend_segment(tiles_[piece.tile], piece.segment, tile_partials_[piece.tile], scratch(task));
  });
  threads.run(tiles,
              [&](Task task) { kernels.fold_segments(tiles_[task.index], tile_partials_[task.index], scratch(task)); });
}

}  // namespace troupe::cpu
