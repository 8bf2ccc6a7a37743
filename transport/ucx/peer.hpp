// The pulls from one peer. They take turns, a get at a time, so a large one does not hold up a small one.
// A pull ends only when none of its gets is in flight.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "transport/ucx/connection.hpp"
#include "transport/ucx/pull.hpp"

namespace troupe::ucx {

class Peer {
 public:
  Peer(LocalPool& local, PoolDescription source) : local_(local), source_(std::move(source)) {}

  void add(PullOrder order, std::vector<PullOutcome>& ended);
  // Does a bounded amount of work. Returns whether there was any.
  bool advance(Time now, std::vector<PullOutcome>& ended);
  // Fails every pull, once that is safe.
  void abandon(Error reason);

  // It has failed or been abandoned, and holds nothing any more.
  bool gone() const { return failure_ && !connection_ && pulls_.empty(); }
  // When `advance` is due, should no event come first.
  std::optional<Time> next_turn(Time now) const;
  const PeerLink& link() const { return link_; }

 private:
  struct Get {
    Pull* pull = nullptr;
    std::span<const std::byte> target;
  };

  void drop_connection();
  void expire(Time now, std::vector<PullOutcome>& ended);
  bool transfer(std::vector<PullOutcome>& ended);
  // Starts a get for the pull whose turn it is. Returns its size, or 0 if there is no need or no room.
  uint64_t ask();
  void take_landed();

  LocalPool& local_;
  PoolDescription source_;
  std::optional<Connection> connection_;
  std::optional<Error> failure_;
  PeerLink link_{source_.incarnation};

  std::list<Pull> pulls_;  // in the order of their turns
  std::deque<Get> gets_;   // in flight, oldest first
  uint64_t bytes_in_flight_ = 0;
};

}  // namespace troupe::ucx
