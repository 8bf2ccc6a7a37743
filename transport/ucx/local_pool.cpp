#include "transport/ucx/local_pool.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/ids.hpp"
#include "base/units.hpp"
#include "transport/ucx/log.hpp"
#include "transport/ucx/pool_description.hpp"

namespace troupe::ucx {

Result<std::unique_ptr<LocalPool>> LocalPool::make(const UcxOptions& options) {
  if (options.pool_bytes == 0) return bad_input("a KV pool cannot be empty");
  const std::vector<Setting> settings = TROUPE_TRY(default_settings(options.host));
  send_ucx_log_to_spdlog();
  HeldErrors errors;
  const auto failure = [&](ucs_status_t status, const auto&... what) {
    return unavailable(what..., ": ", errors.take_cause(ucs_status_string(status)));
  };

  std::unique_ptr<LocalPool> pool(new LocalPool);
  if (const auto status = pool->start(settings); status != UCS_OK) return failure(status, "cannot start UCX");
  if (const auto status = pool->allocate(options.pool_bytes); status != UCS_OK) {
    return failure(status, "cannot allocate a KV pool of ", format_size(options.pool_bytes));
  }
  if (const auto status = pool->publish(); status != UCS_OK) return failure(status, "cannot share the KV pool");
  return pool;
}

LocalPool::~LocalPool() {
  // The workers go first, as they may be sending from the pool.
  if (pulling_.handle != nullptr) ucp_worker_destroy(pulling_.handle);
  if (serving_.handle != nullptr) ucp_worker_destroy(serving_.handle);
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
                            .features = UCP_FEATURE_RMA | UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  if (status == UCS_OK) status = ucp_init(&params, config, &context_);
  ucp_config_release(config);
  if (status == UCS_OK) status = start_worker(serving_);
  return status == UCS_OK ? start_worker(pulling_) : status;
}

ucs_status_t LocalPool::start_worker(Worker& worker) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  const ucs_status_t status = ucp_worker_create(context_, &params, &worker.handle);
  return status == UCS_OK ? ucp_worker_get_efd(worker.handle, &worker.event_fd) : status;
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

ucs_status_t LocalPool::publish() {
  PoolDescription description{random_u64(), reinterpret_cast<uintptr_t>(memory_.data()), memory_.size()};

  ucp_worker_attr_t worker{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  if (const auto status = ucp_worker_query(serving_.handle, &worker); status != UCS_OK) return status;
  description.worker_address.assign(reinterpret_cast<const char*>(worker.address), worker.address_length);
  ucp_worker_release_address(serving_.handle, worker.address);

  void* key = nullptr;
  size_t key_bytes = 0;
  if (const auto status = ucp_rkey_pack(context_, mapping_, &key, &key_bytes); status != UCS_OK) return status;
  description.remote_key.assign(static_cast<const char*>(key), key_bytes);
  ucp_rkey_buffer_release(key);

  address_ = pack(description);
  return UCS_OK;
}

// Receiving a greeting is the answer. One that is meant for another incarnation is never received.
void LocalPool::answer_greetings() {
  ucp_tag_recv_info_t info;
  const ucp_request_param_t params{};
  while (auto* greeting = ucp_tag_probe_nb(serving_.handle, address_.incarnation, ~ucp_tag_t{0}, 1, &info)) {
    void* request = ucp_tag_msg_recv_nbx(serving_.handle, nullptr, 0, greeting, &params);
    if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
  }
}

bool LocalPool::progress() {
  const unsigned events = ucp_worker_progress(serving_.handle) + ucp_worker_progress(pulling_.handle);
  answer_greetings();
  return events > 0;
}

void LocalPool::sleep(std::optional<Time> deadline) {
  // A worker refuses to be armed while it has events.
  if (ucp_worker_arm(serving_.handle) != UCS_OK || ucp_worker_arm(pulling_.handle) != UCS_OK) return;
  int64_t timeout_ms = -1;
  if (deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
    timeout_ms = std::clamp<int64_t>(left.count(), 0, INT_MAX);
  }
  std::array<pollfd, 2> events = {{{serving_.event_fd, POLLIN, 0}, {pulling_.event_fd, POLLIN, 0}}};
  poll(events.data(), events.size(), static_cast<int>(timeout_ms));
}

void LocalPool::wake() const {
  ucp_worker_signal(pulling_.handle);
}

}  // namespace troupe::ucx
