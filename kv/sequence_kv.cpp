#include "kv/sequence_kv.hpp"

#include <algorithm>

#include "base/assert.hpp"
#include "base/units.hpp"
#include "kv/prefix_match.hpp"

namespace troupe {

SequenceKv::SequenceKv(BlockPool& pool, const KvLayout& layout, const Digest& root)
    : pool_(pool), layout_(layout), root_(root), tables_(layout.groups.size()) {}

BlockTables SequenceKv::tables() const {
  BlockTables ids(tables_.size());
  for (size_t group = 0; group < tables_.size(); ++group) {
    ids[group].reserve(tables_[group].size());
    for (const BlockLease& lease : tables_[group]) ids[group].push_back(lease.id());
  }
  return ids;
}

void SequenceKv::adopt_cached(std::span<const TokenId> tokens) {
  TROUPE_ASSERT(tables_.front().empty());
  extend_keys(root_, tokens, keys_);
  const int32_t blocks = match_prefix(layout_, std::span(keys_).first(tokens.size() / block_tokens),
                                      [this](const BlockName& name) { return pool_.holds(name); });
  computed_ = blocks * block_tokens;
  for (int32_t group = 0; group < std::ssize(tables_); ++group) {
    tables_[group].resize(blocks);
    for (int32_t block = layout_.groups[group].first_needed_block(computed_); block < blocks; ++block) {
      tables_[group][block] = pool_.acquire({keys_[block], group});
    }
  }
}

bool SequenceKv::grow(int32_t tokens, int32_t spare) {
  const int64_t blocks = divide_up(tokens, block_tokens);
  const int64_t missing = (blocks - std::ssize(tables_.front())) * std::ssize(tables_);
  if (missing <= 0) return true;
  if (missing + spare > pool_.available()) return false;
  for (auto& table : tables_) {
    while (std::ssize(table) < blocks) table.push_back(pool_.allocate());
  }
  return true;
}

void SequenceKv::advance(std::span<const TokenId> tokens) {
  const auto computed = static_cast<int32_t>(tokens.size());
  TROUPE_ASSERT(computed >= computed_ && computed <= std::ssize(tables_.front()) * block_tokens);
  extend_keys(root_, tokens, keys_);
  for (int32_t group = 0; group < std::ssize(tables_); ++group) {
    for (int32_t block = computed_ / block_tokens; block < computed / block_tokens; ++block) {
      if (BlockLease& lease = tables_[group][block]) pool_.publish(lease, {keys_[block], group});
    }
  }
  drop_unneeded(computed);
  computed_ = computed;
}

std::vector<BlockCopy> SequenceKv::copies_from(const KvOffer& offer) const {
  if (offer.tokens <= computed_ || offer.tables.size() != tables_.size()) return {};
  const int32_t end = divide_up(offer.tokens, block_tokens);
  std::vector<BlockCopy> copies;
  for (size_t group = 0; group < tables_.size(); ++group) {
    if (end > std::ssize(offer.tables[group]) || end > std::ssize(tables_[group])) return {};
    const int32_t begin = std::max(computed_ / block_tokens, layout_.groups[group].first_needed_block(offer.tokens));
    for (int32_t block = begin; block < end; ++block) {
      if (offer.tables[group][block] < 0) return {};
      copies.push_back({offer.tables[group][block], tables_[group][block].id()});
    }
  }
  return copies;
}

void SequenceKv::advance_by_copy(std::span<const TokenId> tokens) {
  drop_unneeded(static_cast<int32_t>(tokens.size()));
  advance(tokens);
}

void SequenceKv::clear() {
  // Last block first, so that eviction takes a prefix's leaves before their parents.
  while (!tables_.front().empty()) {
    for (auto& table : tables_) table.pop_back();
  }
  computed_ = 0;
}

void SequenceKv::drop_unneeded(int32_t position) {
  for (size_t group = 0; group < tables_.size(); ++group) {
    const KvGroup& rule = layout_.groups[group];
    for (int32_t block = rule.first_needed_block(computed_); block < rule.first_needed_block(position); ++block) {
      tables_[group][block].reset();
    }
  }
}

}  // namespace troupe
