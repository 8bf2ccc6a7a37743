#pragma once

#include <span>
#include <vector>

#include "kv/sequence_kv.hpp"

namespace troupe {

// Cached blocks that stay pinned while another worker pulls them.
struct Loan {
  KvOffer offer;
  std::vector<BlockLease> leases;
};

// As long a leading part of `keys`, which start at `first_block`, as the pool can supply.
Loan lend_cached(BlockPool& pool, const KvLayout& layout, int32_t first_block, std::span<const Digest> keys);

}  // namespace troupe
