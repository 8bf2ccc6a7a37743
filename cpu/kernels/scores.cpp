// Sums are taken in f32 within a chunk and in f64 across chunks, so that a long tail of small weights is not lost.

#include "cpu/kernels/entries.hpp"
#include "cpu/kernels/simd.hpp"

namespace troupe::cpu::TROUPE_ISA {
namespace {

// The sum of term(i), for the i that start each vector.
template <class Term>
double sum_chunks(int32_t count, Term term) {
  double total = 0;
  for (int32_t chunk = 0; chunk < count; chunk += score_chunk) {
    Floats sum{};
    for (int32_t i = chunk; i < chunk + score_chunk; i += 2 * lanes) sum += term(i) + term(i + lanes);
    total += sum_of(sum);
  }
  return total;
}

}  // namespace

float load_scores(const float* logits, int32_t count, float* scores) {
  Floats highest = splat(-infinity);
  const auto keep = [&](int32_t i, Floats values) {
    values = lesser(greater(values, splat(-infinity)), splat(__FLT_MAX__));
    store(scores + i, values);
    highest = greater(values, highest);
  };
  int32_t i = 0;
  for (; i + lanes <= count; i += lanes) keep(i, load(logits + i));
  for (; i < round_up(count, score_chunk); i += lanes) {
    Floats rest = splat(-infinity);
    if (i < count) __builtin_memcpy(&rest, logits + i, (count - i) * sizeof(float));
    keep(i, rest);
  }
  return highest_of(highest);
}

double weigh(const float* scores, int32_t count, float top, float scale, float* weights) {
  return sum_chunks(count, [=](int32_t i) {
    const Floats weight = power_of_two((load(scores + i) - top) * (scale * log2_e));
    store(weights + i, weight);
    return weight;
  });
}

double total_from(const float* scores, const float* weights, int32_t count, float floor) {
  if (weights == nullptr) {
    return sum_chunks(count, [=](int32_t i) { return load(scores + i) >= floor ? splat(1) : Floats{}; });
  }
  return sum_chunks(count, [=](int32_t i) { return load(scores + i) >= floor ? load(weights + i) : Floats{}; });
}

int32_t find_from(const float* scores, int32_t start, int32_t count, float floor) {
  int32_t i = start;
  while (i + lanes <= count && !any_reaches(load(scores + i), floor)) i += lanes;
  while (i < count && scores[i] < floor) ++i;
  return i;
}

}  // namespace troupe::cpu::TROUPE_ISA
