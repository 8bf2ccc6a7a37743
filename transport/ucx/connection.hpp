// One UCX endpoint to one peer's pool. Once it is idle, nothing that it started can write to memory.
//
// It reads nothing until the peer has answered a greeting tagged with the pool's incarnation. A restarted peer may be
// listening on the old port, and over TCP it would read from whatever address it was asked for.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <deque>
#include <optional>
#include <span>
#include <string>

#include "base/error.hpp"
#include "transport/ucx/pool_description.hpp"

namespace troupe::ucx {

class Connection {
 public:
  Connection(ucp_worker_h worker, const PoolDescription& source);
  // Only when closed and idle.
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Takes note of what has completed, and closes on a failure. Returns whether anything had.
  bool poll();
  // Only when ready.
  void get(uint64_t source_offset, std::span<std::byte> target);
  // Cancels what is in flight, without waiting for the peer.
  void close();

  bool ready() const { return key_ != nullptr && !closed() && !failure_; }
  bool closed() const { return endpoint_ == nullptr; }
  size_t in_flight() const { return requests_.size(); }
  // Not set by `close`, nor by what that cancels.
  const std::optional<Error>& failure() const { return failure_; }
  // Empty until ready.
  const std::string& transport() const { return transport_; }

 private:
  void track(ucs_status_ptr_t request);
  void note(ucs_status_t status);

  const PoolDescription& source_;
  ucp_ep_h endpoint_ = nullptr;
  ucp_rkey_h key_ = nullptr;  // over shared memory, this is our mapping of the peer's pool
  std::deque<void*> requests_;
  std::optional<Error> failure_;
  std::string transport_;
};

}  // namespace troupe::ucx
