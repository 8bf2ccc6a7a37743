#include "cpu/kernels/entries.hpp"
#include "cpu/kernels/epilogue.hpp"

namespace troupe::cpu::TROUPE_ISA {
namespace {

template <int32_t Rows>
[[gnu::noinline]] void multiply_tile(const PanelProduct& product, int32_t first_row, Lookahead& shared_lookahead) {
  Lookahead lookahead = shared_lookahead;
  const Finisher finisher(product);
  for (int32_t row = 0; row < Rows; ++row) finisher.prepare(first_row + row);

  Tile<Rows> tile;
  tile.add_product(row_of<Operand>(product.in, first_row), product.in.stride_bytes / sizeof(Operand), product.panel,
                   tile_columns, product.pairs, lookahead);
  if (rounds_operands && product.remainders != nullptr)
    tile.add_remainders(product.remainders + first_row, product.panel, lookahead);
  shared_lookahead = lookahead;

#pragma GCC unroll 12
  for (int32_t row = 0; row < Rows; ++row) finisher.finish(first_row + row, tile.result(row, 0), tile.result(row, 1));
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

[[gnu::always_inline]] inline void transpose_square(const std::byte* in, size_t in_stride_bytes, Pair* out,
                                                    size_t out_stride) {
  using Four = Pair __attribute__((vector_size(16)));
  const auto row = [&](int32_t index) {
    Four words;
    __builtin_memcpy(&words, in + index * in_stride_bytes, sizeof words);
    return words;
  };
  const auto put = [&](int32_t index, Four words) { __builtin_memcpy(out + index * out_stride, &words, sizeof words); };
  const Four low_even = __builtin_shufflevector(row(0), row(2), 0, 4, 1, 5);
  const Four low_odd = __builtin_shufflevector(row(1), row(3), 0, 4, 1, 5);
  const Four high_even = __builtin_shufflevector(row(0), row(2), 2, 6, 3, 7);
  const Four high_odd = __builtin_shufflevector(row(1), row(3), 2, 6, 3, 7);
  put(0, __builtin_shufflevector(low_even, low_odd, 0, 4, 1, 5));
  put(1, __builtin_shufflevector(low_even, low_odd, 2, 6, 3, 7));
  put(2, __builtin_shufflevector(high_even, high_odd, 0, 4, 1, 5));
  put(3, __builtin_shufflevector(high_even, high_odd, 2, 6, 3, 7));
}

}  // namespace

void multiply(const PanelProduct& product) {
  if (product.type != WeightType::bf16) return multiply_quantised(product);
  Lookahead lookahead = plan_lookahead(product);
  for_each_tile<1>(product.rows, [&]<int32_t Rows>(int32_t row) { multiply_tile<Rows>(product, row, lookahead); });
  if (tiles_for<1>(product.rows) == 1) fetch_upcoming(product, product.panel + product.pairs * tile_columns);
}

void transpose(const std::byte* in, size_t in_stride_bytes, int32_t rows, int32_t words, Pair* out, size_t out_stride) {
  // A cache line of each row at a time, because rows may all fall into the same few sets of the cache.
  constexpr int32_t line_words = 16;
  const int32_t whole = words - words % 4;
  for (int32_t first = 0; first < whole; first += line_words) {
    for (int32_t row = 0; row < rows; row += 4) {
      for (int32_t word = first; word < lesser(whole, first + line_words); word += 4) {
        transpose_square(in + row * in_stride_bytes + word * sizeof(Pair), in_stride_bytes,
                         out + word * out_stride + row, out_stride);
      }
    }
  }
  for (int32_t word = whole; word < words; ++word) {
    for (int32_t row = 0; row < rows; ++row) {
      __builtin_memcpy(out + word * out_stride + row, in + row * in_stride_bytes + word * sizeof(Pair), sizeof(Pair));
    }
  }
}

}  // namespace troupe::cpu::TROUPE_ISA
