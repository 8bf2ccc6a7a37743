#pragma once

#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "base/ids.hpp"
#include "device/kv_layout.hpp"
#include "tests/gpu/kernels/rig.hpp"

namespace troupe::gpu {

// A pool on the host, read as device/kv_layout.hpp describes it. Slots start as NaN, and are all in
// a group's second layer.
class HostPool {
 public:
  HostPool(KvLayout kv, size_t blocks) : bytes(blocks * kv.block_bytes(), std::byte{0xff}), kv_(std::move(kv)) {}

  struct Slot {
    BlockId block;
    int32_t head;
    int32_t token;
  };

  // The key and then the value, or the latent and then the turned dimensions.
  int32_t slot_numbers() const { return kv_.latent_dim > 0 ? kv_.head_dim : 2 * kv_.head_dim; }

  Vector read(const Slot& slot) const {
    Vector numbers(slot_numbers());
    for (int32_t i = 0; i < slot_numbers(); ++i) {
      numbers[i] = kv_.type == KvType::bf16 ? widen_bf16(get<uint16_t>(number_offset(slot, i)))
                                            : get<int8_t>(number_offset(slot, i)) * get<float>(scale_offset(slot, i));
    }
    return numbers;
  }

  void scramble(const Slot& slot, std::mt19937& random) {
    for (int32_t i = 0; i < slot_numbers(); ++i) {
      const auto code = static_cast<int8_t>(static_cast<int32_t>(random() % 255) - 127);
      if (kv_.type == KvType::bf16) {
        put(number_offset(slot, i), narrow_to_bf16(code / 64.0F));
      } else {
        put(number_offset(slot, i), code);
        put(scale_offset(slot, i), (code + 256) / 16384.0F);
      }
    }
  }

  void copy(const Slot& slot, const HostPool& from) {
    for (int32_t i = 0; i < slot_numbers(); ++i) {
      if (kv_.type == KvType::bf16) {
        put(number_offset(slot, i), from.get<uint16_t>(number_offset(slot, i)));
      } else {
        put(number_offset(slot, i), from.get<int8_t>(number_offset(slot, i)));
        put(scale_offset(slot, i), from.get<float>(scale_offset(slot, i)));
      }
    }
  }

  std::vector<std::byte> bytes;

 private:
  size_t slice(const Slot& slot) const { return (slot.block * kv_.block_bytes()) + kv_.slice_offset(1, slot.head); }

  size_t number_offset(const Slot& slot, int32_t i) const {
    const int32_t size = kv_.head_dim;
    const int32_t dim = i % size;
    const int32_t start = i / size * block_tokens * size;
    if (kv_.type == KvType::int8) return slice(slot) + start + (slot.token * size) + dim;
    if (kv_.latent_dim > 0) return slice(slot) + (2 * ((slot.token * size) + dim));
    if (i < size) return slice(slot) + (2 * ((dim / 2 * block_tokens * 2) + (slot.token * 2) + (dim % 2)));
    return slice(slot) + (2 * (start + (slot.token / 2 * size * 2) + (dim * 2) + (slot.token % 2)));
  }

  size_t scale_offset(const Slot& slot, int32_t i) const {
    const bool second = i >= (kv_.latent_dim > 0 ? kv_.latent_dim : kv_.head_dim);
    return slice(slot) + (block_tokens * slot_numbers()) + (sizeof(float) * ((second * block_tokens) + slot.token));
  }

  template <typename T>
  T get(size_t offset) const {
    T value;
    std::memcpy(&value, &bytes[offset], sizeof(T));
    return value;
  }
  template <typename T>
  void put(size_t offset, T value) {
    std::memcpy(&bytes[offset], &value, sizeof(T));
  }

  KvLayout kv_;
};

}  // namespace troupe::gpu
