#include "cpu/kernels/entries.hpp"
#include "cpu/kernels/tile.hpp"

namespace troupe::cpu::TROUPE_ISA {
namespace {

// Far enough to cover the latency of memory.
constexpr int32_t streaming_distance_pairs = 4096 / sizeof(Pair);

Floats silu(Floats x) {
  return x / (1.0F + power_of_two(lesser(x * -log2_e, splat(100))));
}

template <int32_t Rows>
[[gnu::noinline]] void multiply_tile(const PanelProduct& product, int32_t first_row, Lookahead& shared_lookahead) {
  Lookahead lookahead = shared_lookahead;
  const Epilogue epilogue = product.epilogue;
  const RowView out = product.out;
  if (epilogue != Epilogue::gate) {
    for (int32_t row = 0; row < Rows; ++row) {
      __builtin_prefetch(row_of<float>(out, first_row + row));
      __builtin_prefetch(row_of<float>(out, first_row + row) + lanes);
    }
  }

  Tile<Rows> tile(load(product.bias), load(product.bias + lanes));
  tile.add_product(row_of<Operand>(product.in, first_row), product.in.stride_bytes / sizeof(Operand), product.panel,
                   tile_columns, product.pairs, lookahead);
  shared_lookahead = lookahead;

#pragma GCC unroll 8
  for (int32_t row = 0; row < Rows; ++row) {
    if (epilogue == Epilogue::gate) {
      store_operands(row_of<Operand>(out, first_row + row), silu(tile.left[row]) * tile.right[row]);
      continue;
    }
    auto* sums = row_of<float>(out, first_row + row);
    const bool adds = epilogue == Epilogue::add;
    store(sums, adds ? tile.left[row] + load(sums) : tile.left[row]);
    store(sums + lanes, adds ? tile.right[row] + load(sums + lanes) : tile.right[row]);
  }
}

// One tile reads the panel as fast as memory gives it. Several find it in the cache, and share the fetching of the
// next.
Lookahead plan_lookahead(const PanelProduct& product) {
  const int32_t tiles = tiles_for(product.rows);
  if (tiles == 1) return {product.panel + streaming_distance_pairs, tile_step_bytes};
  if (!product.fetch_next) return {product.panel, 0};
  return {product.panel + static_cast<size_t>(product.pairs) * tile_columns, (tile_step_bytes + tiles - 1) / tiles};
}

}  // namespace

void multiply(const PanelProduct& product) {
  Lookahead lookahead = plan_lookahead(product);
  for_each_tile(product.rows, [&]<int32_t Rows>(int32_t row) { multiply_tile<Rows>(product, row, lookahead); });
}

}  // namespace troupe::cpu::TROUPE_ISA
