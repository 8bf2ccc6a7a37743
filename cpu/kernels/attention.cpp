// A query's result is the fold, in order, of its softmax over each segment that it sees. Positions that it does not
// see get a weight of exactly zero, so the other queries in its tile leave no trace in it.

#include "cpu/kernels/entries.hpp"
#include "cpu/kernels/tile.hpp"
#include "device/kv_layout.hpp"

namespace troupe::cpu::TROUPE_ISA {
namespace {

constexpr int32_t highest_slot = 0;
constexpr int32_t total_slot = 1;
constexpr int32_t block_pairs = block_tokens / 2;

// Positions, counted from the start of a segment.
struct Range {
  int32_t begin;
  int32_t end;
};

// The part of a segment that the tile's tokens from `first` to `last` see.
Range visible(const AttentionTile& tile, int32_t segment_start, int32_t first, int32_t last) {
  const int32_t offset = tile.first_position - segment_start;
  return {tile.window == 0 ? 0 : greater(0, offset + first - tile.window + 1),
          lesser(offset + last + 1, segment_tokens)};
}

int32_t query_count(const AttentionTile& tile) {
  return tile.tokens * tile.group_heads;
}

// Where operands are bf16, a query is two of them: its rounded value, and what the rounding took. Scores are large and
// exp() magnifies their error, so with one term SmolLM2's log-probabilities stray by more than 0.1.
int32_t query_stride(const AttentionTile& tile) {
  return query_terms * (tile.partial_floats - partial_header);
}

const Pair* keys_at(const AttentionTile& tile, int32_t position) {
  return reinterpret_cast<const Pair*>(tile.slices + tile.blocks[position / block_tokens] * tile.block_bytes);
}

const Pair* values_at(const AttentionTile& tile, int32_t position) {
  return keys_at(tile, position) + block_pairs * tile.head_dim;
}

// The whole blocks that a tile reads, in absolute positions.
Range block_range(const AttentionTile& tile) {
  const int32_t begin = visible(tile, 0, 0, 0).begin;
  return {begin - begin % block_tokens, round_up(tile.first_position + tile.tokens, block_tokens)};
}

// The keys that this thread will read up to a segment after those at `position`, in this tile or the next, if any.
const Pair* upcoming_keys(const AttentionTile& tile, int32_t position) {
  const Range own = block_range(tile);
  position += lesser(segment_tokens, own.end - own.begin);
  if (position < own.end) return keys_at(tile, position);
  if (tile.next == nullptr) return nullptr;
  const Range next = block_range(*tile.next);
  position += next.begin - own.end;
  return position < next.end ? keys_at(*tile.next, position) : nullptr;
}

// Some queries against the blocks of one segment.
struct Pass {
  const AttentionTile& tile;
  int32_t segment_start;
  Range range;   // begins at a block
  bool fetches;  // it is the first to touch these blocks
};

// While it reads a block's keys it fetches the block's values.
template <int32_t Rows>
[[gnu::noinline]] void score(const Pass& pass, const Operand* queries, float* scores) {
  const int32_t head_dim = pass.tile.head_dim;
  for (int32_t block = pass.range.begin; block < pass.range.end; block += block_tokens) {
    const Pair* keys = keys_at(pass.tile, pass.segment_start + block);
    Lookahead lookahead(values_at(pass.tile, pass.segment_start + block), pass.fetches ? tile_step_bytes : 0);
    for (int32_t slot = 0; slot < block_tokens; slot += tile_columns) {
      Tile<Rows, query_terms> sums;
      sums.add_product(queries, query_stride(pass.tile), keys + slot, block_tokens, head_dim / 2, lookahead);
      sums.store_to(scores + block + slot, segment_tokens);
    }
  }
}

// Turns one query's scores over `range` into weights, of which only those in `seen` are not zero.
void soften(float* scores, Range range, Range seen, float scale, Operand* weights, float* partial) {
  const int32_t end = round_up(range.end, tile_columns);
  for (int32_t i = range.begin; i < lesser(seen.begin, end); ++i) scores[i] = -infinity;
  for (int32_t i = greater(seen.end, range.begin); i < end; ++i) scores[i] = -infinity;

  Floats left = splat(-infinity);
  Floats right = left;
  for (int32_t i = range.begin; i < end; i += tile_columns) {
    left = greater(load(scores + i), left);
    right = greater(load(scores + i + lanes), right);
  }
  const float highest = highest_of(greater(left, right));

  Floats total{};
  for (int32_t i = range.begin; i < end; i += tile_columns) {
    total = store_and_add_operands(weights + i, power_of_two((load(scores + i) - highest) * scale),
                                   power_of_two((load(scores + i + lanes) - highest) * scale), total);
  }
  partial[highest_slot] = highest * scale;
  partial[total_slot] = sum_of(total);
}

// The last columns of a head that is no multiple of the tile are copied, so that no load passes the end of the pool.
void pad_columns(const Pair* values, int32_t head_dim, int32_t columns, Pair* padded) {
  __builtin_memset(padded, 0, size_t{block_pairs} * tile_step_bytes);
  for (int32_t pair = 0; pair < block_pairs; ++pair) {
    __builtin_memcpy(padded + pair * tile_columns, values + pair * head_dim, columns * sizeof(Pair));
  }
}

// While it reads a block's values it fetches upcoming keys.
template <int32_t Rows>
[[gnu::noinline]] void mix(const Pass& pass, const Operand* weights, float* partials) {
  const AttentionTile& tile = pass.tile;
  const int32_t head_dim = tile.head_dim;
  for (int32_t column = 0; column < head_dim; column += tile_columns) {
    Tile<Rows> sums;
    for (int32_t block = pass.range.begin; block < pass.range.end; block += block_tokens) {
      const int32_t position = pass.segment_start + block;
      const Pair* values = values_at(tile, position) + column;
      Lookahead lookahead(values, 0);
      if (const Pair* keys = pass.fetches ? upcoming_keys(tile, position) : nullptr) {
        lookahead = {keys + column * block_pairs, tile_step_bytes};
      }
      int32_t stride = head_dim;
      Pair padded[block_pairs * tile_columns];
      if (column + tile_columns > head_dim) [[unlikely]] {
        pad_columns(values, head_dim, head_dim - column, padded);
        values = padded;
        stride = tile_columns;
      }
      const int32_t pairs = lesser(block_pairs, (pass.range.end - block + 1) / 2);
      sums.add_product(weights + block, segment_tokens, values, stride, pairs, lookahead);
    }
    sums.store_to(partials + partial_header + column, tile.partial_floats);
  }
}

void compute_partials(const AttentionTile& tile, int32_t segment, const Operand* queries, float* partials) {
  alignas(64) float scores[tile_rows * segment_tokens];
  alignas(64) Operand weights[tile_rows * segment_tokens];
  const int32_t start = (tile.first_segment + segment) * segment_tokens;
  const float scale = log2_e / __builtin_sqrtf(static_cast<float>(tile.head_dim));

  for_each_tile<1>(query_count(tile), [&]<int32_t Rows>(int32_t first) {
    Range range = visible(tile, start, first / tile.group_heads, (first + Rows - 1) / tile.group_heads);
    float* partial = partials + first * tile.partial_floats;
    if (range.begin >= range.end) {
      for (int32_t row = 0; row < Rows; ++row) partial[row * tile.partial_floats + total_slot] = 0;
      return;
    }
    range.begin -= range.begin % block_tokens;

    for_each_tile<query_terms>(Rows, [&]<int32_t ScoredRows>(int32_t row) {
      score<ScoredRows>({tile, start, range, first + row == 0}, queries + (first + row) * query_stride(tile),
                        scores + row * segment_tokens);
    });
    for (int32_t row = 0; row < Rows; ++row) {
      const int32_t token = (first + row) / tile.group_heads;
      soften(scores + row * segment_tokens, range, visible(tile, start, token, token), scale,
             weights + row * segment_tokens, partial + row * tile.partial_floats);
    }
    mix<Rows>({tile, start, range, first == 0}, weights, partial);
  });
}

const Operand* turn_queries(const AttentionTile& tile, float* scratch) {
  auto* queries = reinterpret_cast<Operand*>(scratch);
  alignas(64) float turned[max_head_dim];
  store(turned + round_up(tile.head_dim, lanes) - lanes, Floats{});
  for (int32_t token = 0; token < tile.tokens; ++token) {
    for (int32_t head = 0; head < tile.group_heads; ++head) {
      turn_head(row_of<float>(tile.queries, token) + head * tile.head_dim, tile.head_dim, tile.norm,
                tile.turns + token * tile.head_dim, turned);
      if (tile.spread) spread_head(turned, tile.head_dim);
      Operand* query = queries + (token * tile.group_heads + head) * query_stride(tile);
      for (int32_t i = 0; i < tile.head_dim; i += lanes) {
        const Floats stored = store_operands(query + i, load(turned + i));
        if (query_terms == 2) store_operands(query + query_stride(tile) / 2 + i, load(turned + i) - stored);
      }
    }
  }
  return queries;
}

void clear(const AttentionTile& tile, float* folded) {
  __builtin_memset(folded, 0, sizeof(float) * query_count(tile) * tile.partial_floats);
  for (int32_t query = 0; query < query_count(tile); ++query) {
    folded[query * tile.partial_floats + highest_slot] = -infinity;
  }
}

void fold(const AttentionTile& tile, const float* partials, float* folded) {
  for (int32_t query = 0; query < query_count(tile); ++query) {
    const float* from = partials + query * tile.partial_floats;
    float* into = folded + query * tile.partial_floats;
    if (from[total_slot] == 0) continue;
    const float highest = greater(from[highest_slot], into[highest_slot]);
    const Floats kept = power_of_two(splat(into[highest_slot] - highest));
    const Floats added = power_of_two(splat(from[highest_slot] - highest));
    into[highest_slot] = highest;
    into[total_slot] = into[total_slot] * kept[0] + from[total_slot] * added[0];
    for (int32_t i = partial_header; i < partial_header + tile.head_dim; i += lanes) {
      store(into + i, multiply_add(load(from + i), added, load(into + i) * kept));
    }
  }
}

void write_results(const AttentionTile& tile, const float* folded) {
  for (int32_t token = 0; token < tile.tokens; ++token) {
    for (int32_t head = 0; head < tile.group_heads; ++head, folded += tile.partial_floats) {
      const float inverse = 1 / folded[total_slot];
      const float* sums = folded + partial_header;
      Operand* out = row_of<Operand>(tile.out, token) + head * tile.head_dim;
      int32_t i = 0;
      for (; i + lanes <= tile.head_dim; i += lanes) store_operands(out + i, load(sums + i) * inverse);
      if (i == tile.head_dim) continue;
      // A whole vector would overwrite the next head, which may be another thread's.
      Operand rest[lanes];
      store_operands(rest, load(sums + i) * inverse);
      __builtin_memcpy(out + i, rest, (tile.head_dim - i) * sizeof(Operand));
    }
  }
}

}  // namespace

void attend(const AttentionTile& tile, float* scratch) {
  const Operand* queries = turn_queries(tile, scratch);
  float* partials = scratch + query_count(tile) * tile.partial_floats;
  float* folded = partials + query_count(tile) * tile.partial_floats;
  clear(tile, folded);
  for (int32_t segment = 0; segment < tile.segments; ++segment) {
    compute_partials(tile, segment, queries, partials);
    fold(tile, partials, folded);
  }
  write_results(tile, folded);
}

void attend_segment(const AttentionTile& tile, int32_t segment, float* partials, float* scratch) {
  compute_partials(tile, segment, turn_queries(tile, scratch),
                   partials + segment * query_count(tile) * tile.partial_floats);
}

void fold_segments(const AttentionTile& tile, const float* partials, float* scratch) {
  clear(tile, scratch);
  for (int32_t segment = 0; segment < tile.segments; ++segment) {
    fold(tile, partials + segment * query_count(tile) * tile.partial_floats, scratch);
  }
  write_results(tile, scratch);
}

}  // namespace troupe::cpu::TROUPE_ISA
