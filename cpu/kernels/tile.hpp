#pragma once

// The one inner loop, shared by matrix products and both halves of attention. Each sum belongs to one row and one
// column and takes its pairs in order, so the height of the tile cannot change it.

#include "cpu/kernels/simd.hpp"

namespace troupe::cpu::TROUPE_ISA {

inline constexpr int32_t tile_columns = 2 * lanes;
inline constexpr int32_t tile_step_bytes = tile_columns * sizeof(Pair);

// Walks through memory that will be needed soon, a little for each pair, so that loading overlaps arithmetic.
struct Lookahead {
  uintptr_t address = 0;
  uintptr_t step_bytes = 0;

  Lookahead(const void* start, int32_t step) : address(reinterpret_cast<uintptr_t>(start)), step_bytes(step) {}

  [[gnu::always_inline]] void advance() {
    for (uintptr_t line = 0; line < tile_step_bytes; line += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 2);
    }
    address += step_bytes;
  }
};

template <int32_t Rows>
struct Tile {
  Floats left[Rows];
  Floats right[Rows];

  [[gnu::always_inline]] Tile(Floats left_start, Floats right_start) {
#pragma GCC unroll 8
    for (int32_t row = 0; row < Rows; ++row) {
      left[row] = left_start;
      right[row] = right_start;
    }
  }

  // Adds the product of operands[row][2 * pairs] and columns[pairs][tile_columns].
  [[gnu::always_inline]] void add_product(const Operand* operands, size_t operand_stride, const Pair* columns,
                                          size_t column_stride, int32_t pairs, Lookahead& lookahead) {
    for (const Operand* end = operands + 2 * pairs; operands != end; operands += 2, columns += column_stride) {
      lookahead.advance();
#pragma GCC unroll 2
      for (int32_t step = 0; step < steps_per_pair; ++step) {
        const Factors left_factors = load_factors(columns, step);
        const Factors right_factors = load_factors(columns + lanes, step);
#pragma GCC unroll 8
        for (int32_t row = 0; row < Rows; ++row) {
          const Factors factor = broadcast_factor(operands + row * operand_stride, step);
          left[row] = add_products(left_factors, factor, left[row]);
          right[row] = add_products(right_factors, factor, right[row]);
        }
      }
    }
  }

  [[gnu::always_inline]] void store_to(float* out, size_t stride) const {
#pragma GCC unroll 8
    for (int32_t row = 0; row < Rows; ++row) {
      store(out + row * stride, left[row]);
      store(out + row * stride + lanes, right[row]);
    }
  }
};

inline int32_t tiles_for(int32_t rows) {
  return (rows + tile_rows - 1) / tile_rows;
}

template <int32_t Rows = tile_rows, class Visit>
void visit_tile(int32_t height, int32_t first_row, Visit& visit) {
  if (height == Rows) {
    visit.template operator()<Rows>(first_row);
  } else if constexpr (Rows > 1) {
    visit_tile<Rows - 1>(height, first_row, visit);
  }
}

// Calls visit<height>(first_row) for tiles of nearly equal height, because a low tile waits on its own sums.
template <class Visit>
void for_each_tile(int32_t rows, Visit visit) {
  for (int32_t row = 0, tiles = tiles_for(rows); tiles > 0; --tiles) {
    const int32_t height = (rows - row + tiles - 1) / tiles;
    visit_tile(height, row, visit);
    row += height;
  }
}

}  // namespace troupe::cpu::TROUPE_ISA
