#include "kv/block_pool.hpp"

#include <numeric>

#include "base/assert.hpp"

namespace troupe {

BlockLease& BlockLease::operator=(BlockLease&& other) noexcept {
  if (this != &other) {
    reset();
    pool_ = other.pool_;
    id_ = std::exchange(other.id_, no_block);
  }
  return *this;
}

void BlockLease::reset() {
  if (id_ != no_block) pool_->release(std::exchange(id_, no_block));
}

BlockPool::BlockPool(int32_t blocks) : blocks_(blocks), free_(blocks) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

BlockCounts BlockPool::counts() const {
  const auto total = static_cast<int32_t>(blocks_.size());
  return {.total = total,
          .free = static_cast<int32_t>(free_.size()),
          .cached = static_cast<int32_t>(evictable_.size()),
          .pinned = total - available()};
}

BlockLease BlockPool::allocate() {
  TROUPE_ASSERT(available() > 0);
  BlockId id = no_block;
  if (free_.empty()) {
    id = evictable_.front();
    evictable_.pop_front();
    const BlockName name = *std::exchange(blocks_[id].name, std::nullopt);
    index_.erase(name);
    changes_.push_back({name.hint(), false});
  } else {
    id = free_.back();
    free_.pop_back();
  }
  blocks_[id].leases = 1;
  return {this, id};
}

BlockLease BlockPool::acquire(const BlockName& name) {
  const BlockId id = index_.at(name);
  if (blocks_[id].leases++ == 0) evictable_.erase(blocks_[id].place_in_evictable);
  return {this, id};
}

void BlockPool::publish(BlockLease& lease, const BlockName& name) {
  TROUPE_ASSERT(lease && !blocks_[lease.id()].name);
  if (index_.emplace(name, lease.id()).second) {
    blocks_[lease.id()].name = name;
    changes_.push_back({name.hint(), true});
  } else {
    lease = acquire(name);
  }
}

std::vector<BlockHint> BlockPool::hints() const {
  std::vector<BlockHint> hints;
  hints.reserve(index_.size());
  for (const auto& [name, id] : index_) hints.push_back(name.hint());
  return hints;
}

void BlockPool::release(BlockId id) {
  Block& block = blocks_[id];
  if (--block.leases > 0) return;
  if (block.name) {
    block.place_in_evictable = evictable_.insert(evictable_.end(), id);
  } else {
    free_.push_back(id);
  }
}

}  // namespace troupe
