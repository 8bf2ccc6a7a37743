#pragma once

// Collectives in host memory between threads of one process.

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "device/collectives.hpp"

namespace troupe::conformance {

// Sending never waits. When any member is destroyed, the group fails for those that wait for more from it.
class ThreadCollectives final : public Collectives {
 public:
  // One member a rank.
  static std::vector<std::unique_ptr<Collectives>> make_group(int32_t size) {
    const auto mail = std::make_shared<Mail>();
    mail->boxes.resize(static_cast<size_t>(size) * size);
    mail->gone.resize(size);
    std::vector<std::unique_ptr<Collectives>> members(size);
    for (int32_t rank = 0; rank < size; ++rank) members[rank].reset(new ThreadCollectives(mail, rank, size));
    return members;
  }

  ~ThreadCollectives() override {
    const std::lock_guard lock(mail_->mutex);
    mail_->gone[rank_] = true;
    mail_->changed.notify_all();
  }

  int32_t rank() const override { return rank_; }
  int32_t size() const override { return size_; }

  Status all_reduce(std::span<float> values) override {
    std::vector<float> all(values.size() * size_);
    TROUPE_TRY(all_gather(std::as_bytes(values), std::as_writable_bytes(std::span(all))));
    std::ranges::fill(values, 0.0F);
    for (size_t i = 0; i < all.size(); ++i) values[i % values.size()] += all[i];
    return {};
  }

  Status all_gather(std::span<const std::byte> in, std::span<std::byte> out) override {
    for (int32_t to = 0; to < size_; ++to) TROUPE_TRY(send(to, in));
    const size_t piece = out.size() / size_;
    for (int32_t from = 0; from < size_; ++from) TROUPE_TRY(receive(from, out.subspan(from * piece, piece)));
    return {};
  }

  Status send(int32_t to, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(mail_->mutex);
    mail_->boxes[rank_ * size_ + to].emplace_back(bytes.begin(), bytes.end());
    mail_->changed.notify_all();
    return {};
  }

  Status receive(int32_t from, std::span<std::byte> bytes) override {
    std::unique_lock lock(mail_->mutex);
    auto& box = mail_->boxes[from * size_ + rank_];
    mail_->changed.wait(lock, [&] { return !box.empty() || mail_->gone[from]; });
    if (box.empty()) return unavailable("rank ", from, " has left the group");
    if (box.front().size() != bytes.size()) {
      return internal_error("rank ", from, " sent ", box.front().size(), " bytes, not ", bytes.size());
    }
    std::ranges::copy(box.front(), bytes.begin());
    box.pop_front();
    return {};
  }

 private:
  struct Mail {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<std::deque<std::vector<std::byte>>> boxes;  // [from][to]
    std::vector<bool> gone;
  };

  ThreadCollectives(std::shared_ptr<Mail> mail, int32_t rank, int32_t size)
      : mail_(std::move(mail)), rank_(rank), size_(size) {}

  std::shared_ptr<Mail> mail_;
  int32_t rank_;
  int32_t size_;
};

}  // namespace troupe::conformance
