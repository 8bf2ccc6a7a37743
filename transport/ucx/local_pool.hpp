// This process's side of UCX: the pool's memory, and the workers that serve it and pull into it.
//
// Serving and pulling have a worker each. With one, UCX would share an endpoint between the two directions, and
// closing it to end our pull would break the peer's.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "transport/block_transport.hpp"
#include "transport/ucx/settings.hpp"

namespace troupe::ucx {

// One thread at a time may use it, but any thread may call `wake` and the const methods.
class LocalPool {
 public:
  static Result<std::unique_ptr<LocalPool>> make(const UcxOptions& options);
  ~LocalPool();
  LocalPool(const LocalPool&) = delete;
  LocalPool& operator=(const LocalPool&) = delete;

  std::span<std::byte> memory() const { return memory_; }
  const PoolAddress& address() const { return address_; }
  ucp_worker_h pulling_worker() const { return pulling_.handle; }

  // Serves peers and completes requests. Returns whether anything happened.
  bool progress();
  // Until there is something to progress, `wake` is called, or it is `deadline`.
  void sleep(std::optional<Time> deadline);
  void wake() const;

 private:
  struct Worker {
    ucp_worker_h handle = nullptr;
    int event_fd = -1;
  };

  LocalPool() = default;
  ucs_status_t start(const std::vector<Setting>& settings);
  ucs_status_t start_worker(Worker& worker);
  ucs_status_t allocate(uint64_t bytes);
  ucs_status_t publish();
  void answer_greetings();

  ucp_context_h context_ = nullptr;
  Worker serving_;
  Worker pulling_;
  ucp_mem_h mapping_ = nullptr;
  std::span<std::byte> memory_;
  PoolAddress address_;
};

}  // namespace troupe::ucx
