// This process's side of UCX: the pool's memory, and the worker that serves it and pulls into it.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "transport/block_transport.hpp"
#include "transport/ucx/listener.hpp"
#include "transport/ucx/message_reads.hpp"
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
  sa_family_t ip_family() const { return ip_family_; }
  ucp_worker_h worker() const { return worker_; }
  MessageReads& message_reads() { return message_reads_; }

  // Serves peers and completes requests. Returns whether anything happened.
  bool progress();
  // Until there is something to progress, `wake` is called, or it is `deadline`.
  void sleep(std::optional<Time> deadline);
  void wake() const;

 private:
  LocalPool() = default;
  ucs_status_t start(const std::vector<Setting>& settings);
  ucs_status_t allocate(uint64_t bytes);
  ucs_status_t publish(sockaddr_storage address);

  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  int event_fd_ = -1;
  MessageReads message_reads_;
  std::optional<Listener> listener_;
  ucp_mem_h mapping_ = nullptr;
  std::span<std::byte> memory_;
  PoolAddress address_;
  sa_family_t ip_family_ = AF_UNSPEC;
};

}  // namespace troupe::ucx
