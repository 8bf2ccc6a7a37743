#pragma once

#include <vector>

#include "kv/sequence_kv.hpp"
#include "kv/store/block_store.hpp"

// A leading part of a run of blocks, brought into a store's memory and pinned there for as long as this object lives.
namespace troupe {

class StoreLoan {
 public:
  enum class Stage : uint8_t { needs_slots, reading, ready };

  struct Offer {
    KvOffer kv;
    int32_t disk_tokens = 0;
    int32_t missed_blocks = 0;  // all that was asked for, if nothing is offered
  };

  // `keys` start at `first_block`.
  StoreLoan(BlockStore& store, const KvLayout& layout, int32_t first_block, std::vector<Digest> keys)
      : store_(store), layout_(layout), first_block_(first_block), keys_(std::move(keys)) {}

  // Call it until it is ready. It settles for fewer blocks when slots are short or a read fails.
  Stage advance();
  // Call it once. Unless the loan is ready, it offers nothing.
  Offer offer();
  // Starts reading the next part, behind this one, so that the disk never idles. Only the first call counts.
  void read_ahead();

 private:
  struct Pin {
    int32_t index = 0;  // into the keys
    BlockName name;
    SlotLease slot;
  };

  int32_t match(int32_t from, int32_t most) const;
  int32_t next_part(int32_t from) const;
  // Pins what the part needs, and returns how many of its blocks got all their slots.
  int32_t pin(int32_t from, int32_t blocks, std::vector<Pin>& pins);
  bool any_is(BlockStore::Fetch state) const;

  BlockStore& store_;
  const KvLayout& layout_;
  int32_t first_block_;
  std::vector<Digest> keys_;
  int32_t blocks_ = 0;
  bool has_read_ahead_ = false;
  std::vector<Pin> pins_;
};

}  // namespace troupe
