#include "kv/sequence_kv.hpp"

#include <algorithm>

#include "base/assert.hpp"
#include "base/units.hpp"
#include "kv/prefix_match.hpp"

namespace troupe {

SequenceKv::SequenceKv(BlockPool& pool, const KvLayout& layout, const Digest& root, uint64_t tenant)
    : pool_(pool), layout_(layout), root_(root), tenant_(tenant), tables_(layout.groups.size()) {}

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

void SequenceKv::refresh_in_stores() {
  const int32_t blocks = computed_ / block_tokens;
  for (int32_t group = 0; group < std::ssize(tables_); ++group) {
    // A store keeps a run's other blocks for as long as it keeps the last.
    for (int32_t block = layout_.groups[group].first_needed_block(computed_); block < blocks; ++block) {
      if (block + 1 == blocks || (block + 1) % blocks_per_run == 0) pool_.refresh({keys_[block], group});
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
      if (BlockLease& lease = tables_[group][block]) pool_.publish(lease, record_of(keys_, block, group, tenant_));
    }
  }
  drop_unneeded(computed);
  computed_ = computed;
}

std::optional<std::vector<BlockCopy>> SequenceKv::copies_from(const KvOffer& offer, int32_t from, int32_t goal) const {
  const int32_t end = divide_up(offer.tokens, block_tokens);
  const bool checked = !offer.checksums.empty();
  if (offer.tokens <= from || offer.first_block < 0 || offer.first_block > from / block_tokens ||
      offer.tables.size() != tables_.size() || (checked && offer.checksums.size() != tables_.size()) ||
      end > std::ssize(tables_.front())) {
    return std::nullopt;
  }
  std::vector<BlockCopy> copies;
  for (size_t group = 0; group < tables_.size(); ++group) {
    const std::vector<BlockId>& sources = offer.tables[group];
    if (end - offer.first_block > std::ssize(sources) || (checked && offer.checksums[group].size() != sources.size())) {
      return std::nullopt;
    }
    const int32_t begin = std::max(from / block_tokens, layout_.groups[group].first_needed_block(goal));
    for (int32_t block = begin; block < end; ++block) {
      const int32_t i = block - offer.first_block;
      if (sources[i] < 0 || !tables_[group][block]) return std::nullopt;
      copies.push_back({sources[i], tables_[group][block].id()});
      if (checked) copies.back().checksum = offer.checksums[group][i];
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
