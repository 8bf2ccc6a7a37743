// The pulls from one pool, served in order. A pull ends only while none of its gets is in flight, and one pull's
// deadline fails no other.
#pragma once

#include <cstddef>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "transport/block_transport.hpp"
#include "transport/ucx/connection.hpp"

namespace troupe::ucx {

struct Pull {
  std::vector<ByteCopy> copies;
  Time deadline;
  BlockTransport::PullDone done;
};

// Drops empty copies, and joins each to the one before when it follows on in both pools.
std::vector<ByteCopy> merge_adjacent(std::span<const ByteCopy> copies);

class Peer {
 public:
  struct Outcome {
    BlockTransport::PullDone done;
    Status status;
  };

  Peer(LocalPool& local, PoolDescription source) : local_(local), source_(std::move(source)) {}

  void add(Pull pull, std::vector<Outcome>& ended);
  // Does a bounded amount of work. Returns whether there was any.
  bool advance(Time now, std::vector<Outcome>& ended);
  // Fails every pull, once that is safe.
  void abandon(Error reason);

  // It has failed or been abandoned, and holds nothing any more.
  bool gone() const { return failure_ && !connection_ && pulls_.empty(); }
  // When `advance` is due, should no event come first.
  std::optional<Time> next_turn(Time now) const;
  const PeerLink& link() const { return link_; }

 private:
  bool has_gets_in_flight() const { return started_ && connection_->in_flight() > 0; }
  void expire(Time now, std::vector<Outcome>& ended);
  bool transfer(std::vector<Outcome>& ended);
  void rewind();

  LocalPool& local_;
  PoolDescription source_;
  std::optional<Connection> connection_;
  std::optional<Error> failure_;
  PeerLink link_{source_.incarnation};

  std::list<Pull> pulls_;
  // How much of the first pull has been asked for.
  bool started_ = false;
  size_t next_copy_ = 0;
  uint64_t next_byte_ = 0;
};

}  // namespace troupe::ucx
