#include "transport/ucx/local_pool.hpp"

#include <poll.h>

#include <algorithm>
#include <climits>

#include "base/ids.hpp"
#include "base/units.hpp"
#include "transport/ucx/log.hpp"
#include "transport/ucx/pool_description.hpp"

namespace troupe::ucx {

Result<std::unique_ptr<LocalPool>> LocalPool::make(const UcxOptions& options) {
  if (options.pool_bytes == 0) return bad_input("a KV pool cannot be empty");
  const Interface interface = TROUPE_TRY(find_interface(options.host));
  send_ucx_log_to_spdlog();
  HeldErrors errors;
  const auto failure = [&](ucs_status_t status, const auto&... what) {
    return unavailable(what..., ": ", errors.take_cause(ucs_status_string(status)));
  };

  std::unique_ptr<LocalPool> pool(new LocalPool);
  if (const auto status = pool->start(default_settings(interface)); status != UCS_OK) {
    return failure(status, "cannot start UCX");
  }
  if (const auto status = pool->allocate(options.pool_bytes); status != UCS_OK) {
    return failure(status, "cannot allocate a KV pool of ", format_size(options.pool_bytes));
  }
  if (const auto status = pool->publish(interface.address); status != UCS_OK) {
    return failure(status, "cannot share the KV pool on ", options.host);
  }
  return pool;
}

LocalPool::~LocalPool() {
  // The worker goes first, as it may be sending from the pool.
  listener_.reset();
  if (worker_ != nullptr) {
    while (ucp_worker_progress(worker_) > 0) continue;
    ucp_worker_destroy(worker_);
  }
  if (mapping_ != nullptr) ucp_mem_unmap(context_, mapping_);
  if (context_ != nullptr) ucp_cleanup(context_);
}

ucs_status_t LocalPool::start(const std::vector<Setting>& settings) {
  ucp_config_t* config = nullptr;
  ucs_status_t status = ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) return status;
  for (const Setting& setting : settings) {
    if (status == UCS_OK) status = ucp_config_modify(config, setting.key.c_str(), setting.value.c_str());
  }
  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  if (status == UCS_OK) status = ucp_init(&params, config, &context_);
  ucp_config_release(config);
  const ucp_worker_params_t worker_params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                          .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  if (status == UCS_OK) status = ucp_worker_create(context_, &worker_params, &worker_);
  if (status == UCS_OK) status = message_reads_.start(worker_);
  return status == UCS_OK ? ucp_worker_get_efd(worker_, &event_fd_) : status;
}

ucs_status_t LocalPool::allocate(uint64_t bytes) {
  // NONBLOCK asks a network card to take pages as they are used.
  const ucp_mem_map_params_t params{.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                    .length = bytes,
                                    .flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_NONBLOCK};
  ucs_status_t status = ucp_mem_map(context_, &params, &mapping_);
  ucp_mem_attr_t attributes{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
  if (status == UCS_OK) status = ucp_mem_query(mapping_, &attributes);
  if (status == UCS_OK) memory_ = {static_cast<std::byte*>(attributes.address), bytes};
  return status;
}

ucs_status_t LocalPool::publish(sockaddr_storage address) {
  PoolDescription description{random_u64(), reinterpret_cast<uintptr_t>(memory_.data()), memory_.size(), address};
  if (const auto status = listener_.emplace(worker_).listen(description.listener); status != UCS_OK) return status;

  void* key = nullptr;
  size_t key_bytes = 0;
  if (const auto status = ucp_rkey_pack(context_, mapping_, &key, &key_bytes); status != UCS_OK) return status;
  description.remote_key.assign(static_cast<const char*>(key), key_bytes);
  ucp_rkey_buffer_release(key);

  address_ = pack(description);
  ip_family_ = address.ss_family;
  return UCS_OK;
}

bool LocalPool::progress() {
  const unsigned events = ucp_worker_progress(worker_);
  message_reads_.serve(address_.incarnation, memory_);
  return listener_->drop_peers_that_left() || events > 0;
}

void LocalPool::sleep(std::optional<Time> deadline) {
  // A worker refuses to be armed while it has events.
  if (ucp_worker_arm(worker_) != UCS_OK) return;
  int64_t timeout_ms = -1;
  if (deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
    timeout_ms = std::clamp<int64_t>(left.count(), 0, INT_MAX);
  }
  pollfd event{event_fd_, POLLIN, 0};
  poll(&event, 1, static_cast<int>(timeout_ms));
}

void LocalPool::wake() const {
  ucp_worker_signal(worker_);
}

}  // namespace troupe::ucx
