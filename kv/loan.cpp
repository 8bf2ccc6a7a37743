#include "kv/loan.hpp"

#include "kv/prefix_match.hpp"

namespace troupe {

Loan lend_cached(BlockPool& pool, const KvLayout& layout, int32_t first_block, std::span<const Digest> keys) {
  const auto is_held = [&](const BlockName& name) { return pool.holds(name); };
  const int32_t blocks = match_prefix(layout, keys, is_held, first_block);
  Loan loan{.offer = {.tokens = (first_block + blocks) * block_tokens, .first_block = first_block}};
  for (int32_t group = 0; group < std::ssize(layout.groups); ++group) {
    auto& table = loan.offer.tables.emplace_back(blocks, no_block);
    const int32_t first_needed = layout.groups[group].first_needed_block(loan.offer.tokens);
    for (int32_t i = std::max(0, first_needed - first_block); i < blocks; ++i) {
      table[i] = loan.leases.emplace_back(pool.borrow({keys[i], group})).id();
    }
  }
  return loan;
}

}  // namespace troupe
