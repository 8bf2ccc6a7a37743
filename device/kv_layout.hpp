#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace troupe {

inline constexpr int32_t block_tokens = 32;
// Part of every block key. Raise it when the bytes of a block change meaning.
inline constexpr uint32_t kv_layout_version = 1;

// Layers that keep their KV for equally long, and so share one block table.
struct KvGroup {
  std::vector<int32_t> layers;
  int32_t window = 0;  // a token sees this many tokens, itself included; 0 is all

  int32_t first_visible(int32_t position) const { return window == 0 ? 0 : std::max(0, position - window + 1); }
  // Blocks before this one are needed by no token from `position` on.
  int32_t first_needed_block(int32_t position) const { return first_visible(position) / block_tokens; }
};

// Every group has the same number of layers, so one pool of equal blocks serves them all.
// A block is [layer in group][KV head] slices; a slice is the bf16 keys, then values, of `block_tokens` tokens.
// Keys are [head_dim / 2][token][2 dimensions] and values are [block_tokens / 2][dimension][2 tokens]: in both, the
// two numbers that a bf16 dot product adds together are neighbours. Keys are stored after RoPE.
struct KvLayout {
  std::vector<KvGroup> groups;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;

  size_t slice_bytes() const { return size_t{2} * block_tokens * head_dim * sizeof(uint16_t); }
  size_t slice_offset(int32_t layer_in_group, int32_t head) const {
    return (static_cast<size_t>(layer_in_group) * kv_heads + head) * slice_bytes();
  }
  size_t block_bytes() const { return groups.front().layers.size() * kv_heads * slice_bytes(); }
};

}  // namespace troupe
