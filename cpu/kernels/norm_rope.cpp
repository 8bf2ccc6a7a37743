#include "cpu/kernels/entries.hpp"
#include "cpu/kernels/simd.hpp"
#include "device/kv_layout.hpp"

namespace troupe::cpu::TROUPE_ISA {
namespace {

float inverse_rms(const float* values, int32_t count, float epsilon) {
  Floats squares{};
  int32_t i = 0;
  for (; i + lanes <= count; i += lanes) squares = multiply_add(load(values + i), load(values + i), squares);
  float sum = sum_of(squares);
  for (; i < count; ++i) sum += values[i] * values[i];
  return 1 / __builtin_sqrtf(sum / static_cast<float>(count) + epsilon);
}

// To nearest, ties to even. `out` is padded to whole vectors.
void round_to_bf16(const float* values, int32_t count, uint16_t* out) {
  using Halves = uint16_t __attribute__((vector_size(lanes * sizeof(uint16_t))));
  for (int32_t i = 0; i < count; i += lanes) {
    Words bits{};
    if (i + lanes <= count) {
      bits = __builtin_bit_cast(Words, load(values + i));
    } else {
      __builtin_memcpy(&bits, values + i, (count - i) * sizeof(float));
    }
    const Halves rounded = __builtin_convertvector((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U, Halves);
    __builtin_memcpy(out + i, &rounded, sizeof rounded);
  }
}

}  // namespace

void normalise(const float* in, int32_t columns, NormView norm, std::byte* operands) {
  const float scale = inverse_rms(in, columns, norm.epsilon);
  for (int32_t i = 0; i < columns; i += lanes) {
    store_operands(reinterpret_cast<Operand*>(operands) + i, load(in + i) * scale * load(norm.weights + i));
  }
}

void turn_head(const float* head, int32_t head_dim, NormView norm, const float* turns, float* out) {
  if (norm.weights != nullptr) {
    const float scale = inverse_rms(head, head_dim, norm.epsilon);
    int32_t i = 0;
    for (; i + lanes <= head_dim; i += lanes) store(out + i, load(head + i) * scale * load(norm.weights + i));
    for (; i < head_dim; ++i) out[i] = head[i] * scale * norm.weights[i];
    head = out;
  }
  const int32_t half = head_dim / 2;
  const auto turn = [&]<class T>(int32_t i, T /*width*/) {
    T low, high, cosine, sine;
    __builtin_memcpy(&low, head + i, sizeof(T));
    __builtin_memcpy(&high, head + half + i, sizeof(T));
    __builtin_memcpy(&cosine, turns + i, sizeof(T));
    __builtin_memcpy(&sine, turns + half + i, sizeof(T));
    const T turned_low = low * cosine - high * sine;
    const T turned_high = high * cosine + low * sine;
    __builtin_memcpy(out + i, &turned_low, sizeof(T));
    __builtin_memcpy(out + half + i, &turned_high, sizeof(T));
  };
  int32_t i = 0;
  for (; i + lanes <= half; i += lanes) turn(i, Floats{});
  for (; i < half; ++i) turn(i, float{});
}

void store_kv(const KvWrite& write) {
  const int32_t head_dim = write.head_dim;
  float key[max_head_dim];
  uint16_t rounded[max_head_dim];
  turn_head(write.key, head_dim, write.norm, write.turns, key);
  round_to_bf16(key, head_dim, rounded);
  auto* keys = reinterpret_cast<uint16_t*>(write.slice);
  for (int32_t i = 0; i < head_dim; i += 2) {
    __builtin_memcpy(keys + i * block_tokens + 2 * write.slot, rounded + i, sizeof(Pair));
  }

  round_to_bf16(write.value, head_dim, rounded);
  const int32_t half = write.slot % 2;
  uint16_t* values = keys + (block_tokens + write.slot - half) * head_dim;
  for (int32_t i = 0; i < head_dim; ++i) values[2 * i + half] = rounded[i];
  // Values are read two tokens at a time, and a weight of zero would not cancel a NaN left in the unused half.
  if (write.last && half == 0) {
    for (int32_t i = 0; i < head_dim; ++i) values[2 * i + 1] = 0;
  }
}

}  // namespace troupe::cpu::TROUPE_ISA
