#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "device/kv_layout.hpp"
#include "kv/block_key.hpp"

namespace troupe {

// The hit rule: the most leading blocks of `keys` that a sequence can skip, given that it then needs, in every
// group, only the blocks still visible from that point. With `first_block`, the keys start there, and the sequence
// has what it needs of the blocks before.
int32_t match_prefix(const KvLayout& layout, std::span<const Digest> keys,
                     const std::function<bool(const BlockName&)>& is_held, int32_t first_block = 0);

}  // namespace troupe
