#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "base/units.hpp"

namespace troupe::http {

// One request's share of the body bytes that a server holds. It grows as bytes arrive, so a length that is only
// declared costs nothing, and it may be given back from any thread.
class BodyLease {
 public:
  using Total = std::atomic<size_t>;

  BodyLease(std::shared_ptr<Total> total, size_t limit) : total_(std::move(total)), limit_(limit) {}
  ~BodyLease() { *total_ -= bytes_; }
  BodyLease(const BodyLease&) = delete;
  BodyLease& operator=(const BodyLease&) = delete;

  // False if the server now holds too much. Small bodies always pass, so that large ones cannot shut them out.
  [[nodiscard]] bool grow_to(size_t bytes) {
    const size_t total = *total_ += bytes - std::exchange(bytes_, bytes);
    return total <= limit_ || bytes <= 64 * KiB;
  }

 private:
  std::shared_ptr<Total> total_;
  size_t limit_;
  size_t bytes_ = 0;
};

}  // namespace troupe::http
