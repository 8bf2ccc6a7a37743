#pragma once

// What each instruction set provides. A kernel runs on one thread, and the order of its sums depends only on the
// model's shape and on absolute positions, never on which other rows it was given.
// Only plain data lives here: the linker could give an inline function built for a wide set to every caller.

#include <cstddef>
#include <cstdint>

#include "base/ids.hpp"

namespace troupe::cpu {

// Two bf16 numbers whose products are added to the same sum; the first is in the low half.
using Pair = uint32_t;

// Rows and norm weights are padded with zeros to a multiple of this many columns, so kernels need no edge cases.
inline constexpr int32_t column_multiple = 32;

// Rows of f32 or of operands.
struct RowView {
  std::byte* data = nullptr;
  size_t stride_bytes = 0;
};

struct NormView {
  const float* weights = nullptr;  // null: no norm
  float epsilon = 0;
};

// What rounding a row to bf16 took from the columns that lost the most. A few columns of a normalised row are far
// larger than the rest and carry most of its error, so a product adds these to the row.
inline constexpr int32_t row_remainders = 8;
struct Remainders {
  int32_t pairs[row_remainders] = {};  // the place of each in the row
  Pair values[row_remainders] = {};    // one half of each is zero
};

// Memory to prefetch. It is never read, so it need not exist.
struct Bytes {
  const void* start = nullptr;
  size_t count = 0;
};

enum class Epilogue : uint8_t { store, add, gate };

// Some rows times one panel of weights.
struct PanelProduct {
  RowView in;
  const Remainders* remainders = nullptr;  // one a row; null for none
  int32_t rows = 0;
  int32_t pairs = 0;
  const Pair* panel = nullptr;  // [pairs][panel_columns]; if gated, half the columns are gate and then half are up
  const float* bias = nullptr;  // [panel_columns]
  Bytes upcoming;               // the weights that this thread will probably want next
  Epilogue epilogue = Epilogue::store;
  RowView out;  // starts at the panel's first output
};

// One token's key and value for one KV head.
struct KvWrite {
  const float* key = nullptr;
  const float* value = nullptr;
  const float* turns = nullptr;  // cosines, then sines
  NormView norm;
  bool spread = false;
  int32_t head_dim = 0;
  std::byte* slice = nullptr;
  int32_t slot = 0;
  bool last = false;  // nothing is written after this token
};

inline constexpr int32_t max_head_dim = 512;
// Softmax is taken within each aligned run of this many positions, and the runs are then folded in order.
inline constexpr int32_t segment_tokens = 256;
// A query's partial result is this many floats for its highest score and total weight, then its padded weighted sum.
inline constexpr int32_t partial_header = 16;

// The queries of consecutive tokens that share one KV head.
struct AttentionTile {
  RowView queries;               // f32, a row a token, starting at the group's first head
  const float* turns = nullptr;  // [token][head_dim]
  NormView norm;
  bool spread = false;
  int32_t tokens = 0;
  int32_t group_heads = 0;
  int32_t head_dim = 0;
  int32_t partial_floats = 0;
  int32_t first_position = 0;
  int32_t window = 0;
  int32_t first_segment = 0;
  int32_t segments = 0;
  const BlockId* blocks = nullptr;
  const std::byte* slices = nullptr;  // this layer's and head's slice of block 0
  size_t block_bytes = 0;
  RowView out;                          // operands, laid out like `queries`
  const AttentionTile* next = nullptr;  // the tile that its thread will probably take next
};

// The sampler's arrays are padded to a multiple of this many scores, with minus infinity.
inline constexpr int32_t score_chunk = 256;

struct Kernels {
  int32_t operand_bytes;  // 2 for bf16, 4 for f32
  int32_t panel_columns;

  void (*multiply)(const PanelProduct& product);
  // Where operands are f32, it leaves `remainders` as they are.
  void (*normalise)(const float* in, int32_t columns, NormView norm, std::byte* operands, Remainders& remainders);

  void (*store_kv)(const KvWrite& write);
  // `scratch` holds three partial results a query.
  void (*attend)(const AttentionTile& tile, float* scratch);
  // The same result in two stages, so that threads can share a tile. `partials` is [segment][query].
  void (*attend_segment)(const AttentionTile& tile, int32_t segment, float* partials, float* scratch);
  void (*fold_segments)(const AttentionTile& tile, const float* partials, float* scratch);

  // Copies and pads `count` logits, making NaN minus infinity and plus infinity finite. Returns the highest.
  float (*load_scores)(const float* logits, int32_t count, float* scores);
  // weights = exp((scores - top) * scale). Returns their sum.
  double (*weigh)(const float* scores, int32_t count, float top, float scale, float* weights);
  // The weight of the scores that reach `floor`; with null weights, their number.
  double (*total_from)(const float* scores, const float* weights, int32_t count, float floor);
  // The first index from `start` on whose score reaches `floor`, or `count`.
  int32_t (*find_from)(const float* scores, int32_t start, int32_t count, float floor);
};

namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512_bf16 {
extern const Kernels kernels;
}

}  // namespace troupe::cpu
