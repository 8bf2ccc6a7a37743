#include "gpu/nccl_group.hpp"

#if TROUPE_HAS_NCCL

#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include "gpu/network_interface.hpp"

namespace troupe::gpu {
namespace {

// A call that only queues a kernel is done sooner than a sleep would be.
constexpr std::chrono::microseconds busy_wait{200};
constexpr std::chrono::microseconds retry_interval{100};
// For the last bytes to leave, when a healthy group ends.
constexpr Duration parting_time = std::chrono::seconds(2);

Status nccl_status(ncclResult_t result, std::string_view call) {
  if (result == ncclSuccess || result == ncclInProgress) return {};
  const std::string_view detail = ncclGetLastError(nullptr);
  return unavailable("CUDA's NCCL: ", call, " failed: ", ncclGetErrorString(result), detail.empty() ? "" : ": ",
                     detail.substr(0, detail.find('\n')));
}

// The communicator never blocks, so that it can be aborted at any point: a call goes on in NCCL's own thread, and
// `complete` waits for that.
class NcclGroup final : public Collectives, public Peers {
 public:
  NcclGroup(Context& context, GpuGroup group) : context_(context), group_(std::move(group)) { context_.watch(*this); }
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;

  ~NcclGroup() override {
    context_.forget(*this);
    const bool joined = watchdog_.joinable();
    watchdog_ = {};
    if (joined && communicator_ != nullptr && context_.status() &&
        complete(ncclCommFinalize(communicator_), "ncclCommFinalize", std::min(parting_time, group_.deadline))) {
      static_cast<void>(ncclCommDestroy(std::exchange(communicator_, nullptr)));
    }
    abort();
  }

  Status join() {
    ncclUniqueId id;
    if (group_.id.size() != sizeof(id) || group_.rank < 0 || group_.rank >= group_.size) {
      return bad_input("a group of GPUs needs an id from NCCL, and a rank below its size");
    }
    std::memcpy(&id, group_.id.data(), sizeof(id));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t started = ncclCommInitRankConfig(&communicator_, group_.size, id, group_.rank, &config);
    TROUPE_TRY(complete(started, "ncclCommInitRankConfig", group_.deadline));
    watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
    return {};
  }

  int32_t rank() const override { return group_.rank; }
  int32_t size() const override { return group_.size; }

  Status all_reduce(std::span<float> values) override {
    return exchange("ncclAllReduce", [&](cudaStream_t stream) {
      return ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat32, ncclSum, communicator_, stream);
    });
  }

  Status all_gather(std::span<const std::byte> in, std::span<std::byte> out) override {
    TROUPE_ASSERT(out.size() == in.size() * size());
    return exchange("ncclAllGather", [&](cudaStream_t stream) {
      return ncclAllGather(in.data(), out.data(), in.size(), ncclUint8, communicator_, stream);
    });
  }

  Status send(int32_t to, std::span<const std::byte> bytes) override {
    return exchange("ncclSend", [&](cudaStream_t stream) {
      return ncclSend(bytes.data(), bytes.size(), ncclUint8, to, communicator_, stream);
    });
  }

  Status receive(int32_t from, std::span<std::byte> bytes) override {
    return exchange("ncclRecv", [&](cudaStream_t stream) {
      return ncclRecv(bytes.data(), bytes.size(), ncclUint8, from, communicator_, stream);
    });
  }

  Status check(Duration waited) override {
    const std::scoped_lock lock(mutex_);
    if (communicator_ == nullptr) return context_.status();
    TROUPE_TRY(nccl_status(state(), "an exchange between ranks"));
    if (waited > group_.deadline) return overdue("an exchange between ranks", group_.deadline);
    return {};
  }

  void abort() override {
    std::unique_lock lock(mutex_);
    ncclComm_t communicator = std::exchange(communicator_, nullptr);
    lock.unlock();
    if (communicator == nullptr) return;
    static_cast<void>(cudaSetDevice(context_.gpu()));
    static_cast<void>(ncclCommAbort(communicator));
  }

 private:
  using Call = std::function<ncclResult_t(cudaStream_t)>;

  Status exchange(std::string_view name, const Call& call) {
    if (context_.queuing_since()) return enqueue(name, call);
    const Status queued = enqueue(name, call);
    return context_.settle(queued ? context_.drain() : queued);
  }

  // Behind a stuck collective, a launch itself blocks once the driver's queue is full or a kernel must be loaded. Then
  // the device's thread cannot mind the deadline.
  void watch(const std::stop_token& stop) {
    std::mutex idle;
    std::condition_variable_any stopped;
    std::unique_lock lock(idle);
    const Duration interval = std::max<Duration>(group_.deadline / 4, std::chrono::milliseconds(1));
    while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
      const auto since = context_.queuing_since();
      if (!since || Clock::now() - *since <= group_.deadline) continue;
      static_cast<void>(context_.note(overdue("queuing a step", group_.deadline)));
      abort();
    }
  }

  Status enqueue(std::string_view name, const Call& call) {
    const std::scoped_lock lock(mutex_);
    TROUPE_TRY(context_.status());
    TROUPE_TRY(context_.order(context_.compute(), context_.collective()));
    // The kernel is on its stream only once the call is complete.
    TROUPE_TRY(complete(call(context_.collective()), name, group_.deadline));
    return context_.order(context_.collective(), context_.compute());
  }

  Status complete(ncclResult_t result, std::string_view name, Duration deadline) const {
    TROUPE_TRY(nccl_status(result, name));
    const Time start = Clock::now();
    for (result = state(); result == ncclInProgress; result = state()) {
      const Duration waited = Clock::now() - start;
      if (waited > deadline) return overdue(name, deadline);
      if (waited < busy_wait) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(retry_interval);
      }
    }
    return nccl_status(result, name);
  }

  ncclResult_t state() const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(communicator_, &state);
    return asked == ncclSuccess ? state : asked;
  }

  Error overdue(std::string_view what, Duration deadline) const {
    return unavailable("CUDA's NCCL: ", what, " passed its deadline of ", to_seconds(deadline), " s on rank ", rank(),
                       " of ", size(), ", so the group was aborted");
  }

  Context& context_;
  GpuGroup group_;
  std::mutex mutex_;  // NCCL allows no call on a communicator beside its abort
  ncclComm_t communicator_ = nullptr;
  std::jthread watchdog_;
};

void set_default(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 0);  // NOLINT(concurrency-mt-unsafe): NCCL takes these settings in no other way
}

}  // namespace

Status configure_nccl(const std::string& host) {
  const auto network = TROUPE_TRY(find_network_interface(host));
  if (network) {
    set_default("NCCL_SOCKET_IFNAME", concat("=", network->name));
    set_default("NCCL_SOCKET_FAMILY", network->ipv6 ? "AF_INET6" : "AF_INET");
  }
  // Its diagnostics would listen on a port of their own.
  set_default("NCCL_RAS_ENABLE", "0");
  // Buffers and its kernels' stacks are then taken on joining, before the rest of the card goes to KV.
  set_default("NCCL_RUNTIME_CONNECT", "0");
  set_default("NCCL_SET_STACK_SIZE", "1");
  // Or else each capture would register its buffers with the peers and the network, once the card is full.
  set_default("NCCL_GRAPH_REGISTER", "0");
  return {};
}

Result<std::string> make_nccl_id() {
  ncclUniqueId id;
  TROUPE_TRY(nccl_status(ncclGetUniqueId(&id), "ncclGetUniqueId"));
  return std::string(id.internal, sizeof(id.internal));
}

Result<std::unique_ptr<Collectives>> join_nccl_group(Context& context, const GpuGroup& group) {
  TROUPE_TRY(context.status());
  auto joining = std::make_unique<NcclGroup>(context, group);
  TROUPE_TRY(joining->join());
  return joining;
}

}  // namespace troupe::gpu

#else

namespace troupe::gpu {
namespace {

Error no_nccl() {
  return unsupported("the CUDA back end was built without NCCL, so a replica can have only one GPU");
}

}  // namespace

Status configure_nccl(const std::string& /*host*/) {
  return {};
}

Result<std::string> make_nccl_id() {
  return no_nccl();
}

Result<std::unique_ptr<Collectives>> join_nccl_group(Context& /*context*/, const GpuGroup& /*group*/) {
  return no_nccl();
}

}  // namespace troupe::gpu

#endif
