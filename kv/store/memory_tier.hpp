#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kv/block_pool.hpp"
#include "kv/store/eviction_order.hpp"

// Slots in memory that someone else owns. A slot is free once it has neither a block nor a lease, so the bytes under a
// lease stay as they are even if their block is dropped.
namespace troupe {

class MemoryTier;

// It must not outlive its tier.
class SlotLease {
 public:
  SlotLease() = default;
  SlotLease(SlotLease&& other) noexcept { *this = std::move(other); }
  SlotLease& operator=(SlotLease&& other) noexcept;
  ~SlotLease();

  BlockId id() const { return id_; }
  explicit operator bool() const { return id_ != no_block; }

 private:
  friend class MemoryTier;
  SlotLease(MemoryTier* tier, BlockId id) : tier_(tier), id_(id) {}

  MemoryTier* tier_ = nullptr;
  BlockId id_ = no_block;
};

class MemoryTier {
 public:
  MemoryTier(std::span<std::byte> memory, uint64_t block_bytes);
  MemoryTier(const MemoryTier&) = delete;
  MemoryTier& operator=(const MemoryTier&) = delete;

  BlockCounts counts() const;
  std::span<std::byte> bytes(BlockId slot) const { return memory_.subspan(slot * block_bytes_, block_bytes_); }
  const EvictionOrder& order() const { return order_; }

  // Empty if no slot is free.
  SlotLease allocate();
  SlotLease lease(BlockId slot);

  void assign(const SlotLease& slot, const StoredBlock& block);
  void vacate(BlockId slot);
  void touch(BlockHint block, WallTime used) { order_.touch(block, used); }

  // The first of the order; failing that, any block without a lease that `has_copy` elsewhere.
  std::optional<BlockHint> victim(const std::function<bool(BlockHint)>& has_copy);

 private:
  friend class SlotLease;

  struct Slot {
    int32_t leases = 0;
    std::optional<BlockHint> block;
  };

  void release(BlockId id);

  std::span<std::byte> memory_;
  uint64_t block_bytes_;
  std::vector<Slot> slots_;
  std::vector<BlockId> free_;  // a stack, so that untouched memory is used last
  int32_t pinned_ = 0;
  size_t search_from_ = 0;
  EvictionOrder order_;
};

}  // namespace troupe
