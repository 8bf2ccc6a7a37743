// How far one pull has got. Its bytes are asked for in order, and land in that order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kv/block_checksum.hpp"
#include "transport/block_transport.hpp"

namespace troupe::ucx {

struct PullOrder {
  std::vector<ByteCopy> copies;
  Time deadline;
  BlockTransport::PullDone done;
};

struct PullOutcome {
  BlockTransport::PullDone done;
  Result<std::vector<uint64_t>> checksums;
};

// A copy that follows on from the one before in both pools is joined to it and left empty, unless either wants a
// checksum.
void join_adjacent(std::span<ByteCopy> copies);

class Pull {
 public:
  // The copies must lie inside both pools.
  explicit Pull(PullOrder order);

  Time deadline() const { return order_.deadline; }
  bool all_asked_for() const { return asked_.copy == order_.copies.size(); }
  bool awaits_bytes() const { return asked_ != landed_; }

  // What is left to ask for of the current copy.
  ByteCopy next() const;
  void note_asked(uint64_t bytes) { advance(asked_, bytes); }
  void note_landed(std::span<const std::byte> bytes);
  // What has not landed is to be asked for again.
  void rewind() { asked_ = landed_; }

  uint64_t total_bytes() const;
  PullOutcome succeed() { return {std::move(order_.done), std::move(checksums_)}; }
  PullOutcome fail(Error reason) { return {std::move(order_.done), std::move(reason)}; }

 private:
  // Never at the end of a copy, so never in an empty one.
  struct Position {
    size_t copy = 0;
    uint64_t byte = 0;
    bool operator==(const Position&) const = default;
  };

  void advance(Position& position, uint64_t bytes) const;

  PullOrder order_;
  Position asked_;
  Position landed_;
  RunningChecksum running_;
  std::vector<uint64_t> checksums_;
};

}  // namespace troupe::ucx
