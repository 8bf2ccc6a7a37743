#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/ids.hpp"
#include "kv/block_key.hpp"

// Every block is exactly one of: pinned (some lease holds it), cached (named, and evictable) or free.
// A named block is whole and never written again.
namespace troupe {

class BlockPool;

// Keeps one block from being reused. It must not outlive its pool.
class BlockLease {
 public:
  BlockLease() = default;
  BlockLease(BlockLease&& other) noexcept : pool_(other.pool_), id_(std::exchange(other.id_, no_block)) {}
  BlockLease& operator=(BlockLease&& other) noexcept;
  ~BlockLease() { reset(); }

  BlockId id() const { return id_; }
  explicit operator bool() const { return id_ != no_block; }
  void reset();

 private:
  friend class BlockPool;
  BlockLease(BlockPool* pool, BlockId id) : pool_(pool), id_(id) {}

  BlockPool* pool_ = nullptr;
  BlockId id_ = no_block;
};

struct BlockCounts {
  int32_t total = 0;
  int32_t free = 0;
  int32_t cached = 0;
  int32_t pinned = 0;
};

struct CacheChange {
  BlockHint hint = 0;
  bool held = false;
};

class BlockPool {
 public:
  explicit BlockPool(int32_t blocks);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  int32_t available() const { return static_cast<int32_t>(free_.size() + evictable_.size()); }
  BlockCounts counts() const;

  // A block to write, evicting the least recently used if none is free. Needs available() > 0.
  BlockLease allocate();

  bool holds(const BlockName& name) const { return index_.contains(name); }
  // Needs holds(name).
  BlockLease acquire(const BlockName& name);

  // Makes a finished block findable. If its twin is there already, the lease moves to the twin.
  void publish(BlockLease& lease, const BlockName& name);

  // The names that came and went since the last call, in order.
  std::vector<CacheChange> take_changes() { return std::exchange(changes_, {}); }
  std::vector<BlockHint> hints() const;

 private:
  friend class BlockLease;

  struct Block {
    int32_t leases = 0;
    std::optional<BlockName> name;
    std::list<BlockId>::iterator place_in_evictable;
  };

  void release(BlockId id);

  std::vector<Block> blocks_;
  std::vector<BlockId> free_;     // a stack, so that untouched memory is used last
  std::list<BlockId> evictable_;  // least recently used first
  std::unordered_map<BlockName, BlockId, BlockName::Hash> index_;
  std::vector<CacheChange> changes_;
};

}  // namespace troupe
