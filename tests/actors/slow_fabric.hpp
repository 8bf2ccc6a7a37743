#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "kv/block_checksum.hpp"
#include "transport/block_transport.hpp"

namespace troupe::test {

// Joins pools in one process. While it is held, pulls wait; they copy whatever the source holds when they are let go.
class SlowFabric {
 public:
  enum class Fault : uint8_t { none, fail_halfway, flip_a_bit, out_of_reach };

  std::shared_ptr<BlockTransport> add_pool(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    pools_.emplace_back(bytes);
    return std::make_shared<Port>(*this, pools_.size() - 1, pools_.back());
  }

  void hold() {
    const std::scoped_lock lock(mutex_);
    held_ = was_held_ = true;
  }

  void fail_next(int32_t pulls) {
    const std::scoped_lock lock(mutex_);
    failures_ = pulls;
  }

  void wait_for_pulls(size_t count) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return waiting_.size() >= count; });
  }

  // Finishes the waiting pulls, the newest first, and holds no more.
  void let_go(Fault fault = Fault::none) {
    const std::scoped_lock lock(mutex_);
    held_ = false;
    for (; !waiting_.empty(); waiting_.pop_back()) finish(waiting_.back(), fault);
  }

 private:
  struct Pull {
    size_t source = 0;
    size_t target = 0;
    std::vector<ByteCopy> copies;
    BlockTransport::PullDone done;
  };

  class Port : public BlockTransport {
   public:
    Port(SlowFabric& fabric, size_t index, std::span<std::byte> memory)
        : fabric_(fabric), address_{index}, memory_(memory) {}

    std::span<std::byte> pool() override { return memory_; }
    const PoolAddress& address() const override { return address_; }
    void pull(const PoolAddress& source, std::vector<ByteCopy> copies, Duration /*timeout*/, PullDone done) override {
      fabric_.submit({source.incarnation, address_.incarnation, std::move(copies), std::move(done)});
    }
    void forget(uint64_t /*incarnation*/) override {}
    std::vector<PeerLink> links() const override { return {}; }

   private:
    SlowFabric& fabric_;
    PoolAddress address_;
    std::span<std::byte> memory_;
  };

  void submit(Pull pull) {
    const std::scoped_lock lock(mutex_);
    if (!held_) return finish(pull, failures_-- > 0 ? Fault::fail_halfway : Fault::none);
    waiting_.push_back(std::move(pull));
    arrived_.notify_all();
  }

  // A stalled pull may outlast its lease. It then races with the owner by design, and what it read is thrown away.
  [[gnu::no_sanitize_thread]] static std::vector<std::byte> read_late(const volatile std::byte* source, size_t bytes) {
    std::vector<std::byte> read(bytes);
    for (std::byte& byte : read) byte = *source++;
    return read;
  }

  void finish(const Pull& pull, Fault fault) {
    if (fault == Fault::out_of_reach) return pull.done(unsupported("the link cannot reach a GPU"));
    std::vector<uint64_t> checksums;
    for (const ByteCopy& copy : pull.copies) {
      const auto target = std::span(pools_[pull.target]).subspan(copy.target_offset, copy.bytes);
      const std::byte* source = &pools_[pull.source].at(copy.source_offset);
      if (was_held_) {
        std::ranges::copy(read_late(source, copy.bytes), target.begin());
      } else {
        std::copy_n(source, copy.bytes, target.begin());
      }
      if (fault != Fault::none) target[0] ^= std::byte{1};
      if (fault == Fault::fail_halfway) return pull.done(unavailable("the link broke"));
      checksums.push_back(copy.wants_checksum ? block_checksum(target) : 0);
    }
    pull.done(checksums);
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::vector<std::byte>> pools_;
  std::vector<Pull> waiting_;
  bool held_ = false;
  bool was_held_ = false;
  int32_t failures_ = 0;
};

}  // namespace troupe::test
