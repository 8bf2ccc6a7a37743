#include "cpu/kernels/entries.hpp"
#include "cpu/kernels/tile.hpp"

namespace troupe::cpu::TROUPE_ISA {
namespace {

// Far enough to cover the latency of memory.
constexpr size_t head_start_bytes = 4096;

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

  Tile<Rows> tile;
  tile.add_product(row_of<Operand>(product.in, first_row), product.in.stride_bytes / sizeof(Operand), product.panel,
                   tile_columns, product.pairs, lookahead);
  if (rounds_operands && product.remainders != nullptr)
    tile.add_remainders(product.remainders + first_row, product.panel, lookahead);
  shared_lookahead = lookahead;

  const Floats left_bias = load(product.bias);
  const Floats right_bias = load(product.bias + lanes);
#pragma GCC unroll 8
  for (int32_t row = 0; row < Rows; ++row) {
    const Floats left = tile.result(row, 0) + left_bias;
    const Floats right = tile.result(row, 1) + right_bias;
    if (epilogue == Epilogue::gate) {
      store_operands(row_of<Operand>(out, first_row + row), silu(left) * right);
      continue;
    }
    auto* sums = row_of<float>(out, first_row + row);
    store(sums, epilogue == Epilogue::add ? left + load(sums) : left);
    store(sums + lanes, epilogue == Epilogue::add ? right + load(sums + lanes) : right);
  }
}

// One tile reads the panel as fast as memory gives it. Several find it in the cache, and share the fetching of the
// next.
Lookahead plan_lookahead(const PanelProduct& product) {
  const int32_t tiles = tiles_for<1>(product.rows);
  if (tiles == 1) return {reinterpret_cast<const std::byte*>(product.panel) + head_start_bytes, tile_step_bytes};
  if (product.upcoming.count == 0) return {product.panel, 0};
  const size_t steps = static_cast<size_t>(tiles) * product.pairs;
  return {product.upcoming.start,
          static_cast<int32_t>(lesser<size_t>((product.upcoming.count + steps - 1) / steps, tile_step_bytes))};
}

}  // namespace

void multiply(const PanelProduct& product) {
  Lookahead lookahead = plan_lookahead(product);
  for_each_tile<1>(product.rows, [&]<int32_t Rows>(int32_t row) { multiply_tile<Rows>(product, row, lookahead); });
  // Memory keeps working while threads meet between two products.
  if (tiles_for<1>(product.rows) == 1 && product.upcoming.start != product.panel + product.pairs * tile_columns) {
    Lookahead start(product.upcoming.start, tile_step_bytes);
    for (size_t at = 0; at < lesser(product.upcoming.count, head_start_bytes); at += tile_step_bytes) start.advance();
  }
}

}  // namespace troupe::cpu::TROUPE_ISA
