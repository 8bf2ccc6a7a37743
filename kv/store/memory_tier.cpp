#include "kv/store/memory_tier.hpp"

#include <numeric>

#include "base/assert.hpp"

namespace troupe {

SlotLease& SlotLease::operator=(SlotLease&& other) noexcept {
  if (this == &other) return *this;
  if (*this) tier_->release(id_);
  tier_ = other.tier_;
  id_ = std::exchange(other.id_, no_block);
  return *this;
}

SlotLease::~SlotLease() {
  if (*this) tier_->release(id_);
}

MemoryTier::MemoryTier(std::span<std::byte> memory, uint64_t block_bytes)
    : memory_(memory), block_bytes_(block_bytes), slots_(memory.size() / block_bytes), free_(slots_.size()) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

BlockCounts MemoryTier::counts() const {
  const auto total = static_cast<int32_t>(slots_.size());
  const auto free = static_cast<int32_t>(free_.size());
  return {.total = total, .free = free, .cached = total - free - pinned_, .pinned = pinned_};
}

SlotLease MemoryTier::allocate() {
  if (free_.empty()) return {};
  const BlockId id = free_.back();
  free_.pop_back();
  return lease(id);
}

SlotLease MemoryTier::lease(BlockId slot) {
  if (slots_[slot].leases++ == 0) {
    ++pinned_;
    if (slots_[slot].block) order_.set_pinned(*slots_[slot].block, true);
  }
  return {this, slot};
}

void MemoryTier::release(BlockId id) {
  Slot& slot = slots_[id];
  if (--slot.leases > 0) return;
  --pinned_;
  if (slot.block) {
    order_.set_pinned(*slot.block, false);
  } else {
    free_.push_back(id);
  }
}

void MemoryTier::assign(const SlotLease& slot, const StoredBlock& block) {
  TROUPE_ASSERT(!slots_[slot.id()].block);
  slots_[slot.id()].block = block.record.name.hint();
  order_.add(block.record.name.hint(), block.record.parent, block.used);
}

void MemoryTier::vacate(BlockId slot) {
  order_.remove(*std::exchange(slots_[slot].block, std::nullopt));
  if (slots_[slot].leases == 0) free_.push_back(slot);
}

std::optional<BlockHint> MemoryTier::victim(const std::function<bool(BlockHint)>& has_copy) {
  if (!order_.leaves().empty()) return order_.leaves().begin()->second;
  // A conversation longer than this tier streams through it with its only leaf pinned.
  for (size_t tried = 0; tried < slots_.size(); ++tried) {
    const Slot& slot = slots_[search_from_++ % slots_.size()];
    if (slot.leases == 0 && slot.block && has_copy(*slot.block)) return slot.block;
  }
  return std::nullopt;
}

}  // namespace troupe
