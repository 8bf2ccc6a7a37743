#pragma once

#include <list>

#include "actors/store/depositor.hpp"
#include "kv/store/block_store.hpp"

namespace troupe {

// Deposits all of a store's blocks with other stores, reading them from disk a batch at a time.
class HandOver {
 public:
  enum class Outcome : uint8_t { under_way, whole, partial };

  HandOver(Actor& owner, Dialer& dialer, BlockStore& store, std::string actor_id, PoolAddress pool);

  // With none, nothing is handed over.
  void set_heirs(capnp::List<msg::Member>::Reader stores);
  Outcome advance();

  Depositor& depositor() { return depositor_; }

 private:
  struct Batch {
    std::vector<BlockRecord> blocks;
    std::function<void(Depositor::Pinned)> take;
    std::vector<SlotLease> slots;  // for the leading blocks; empty ones for those that have gone
  };

  // Whether the batch was passed on.
  bool gather(Batch& batch);

  Actor& owner_;
  BlockStore& store_;
  std::string actor_id_;
  std::list<Batch> batches_;
  Depositor depositor_;
  bool has_heirs_ = false;
  bool waiting_for_heirs_ = false;
  bool gave_up_ = false;
  uint64_t waits_ = 0;
};

}  // namespace troupe
