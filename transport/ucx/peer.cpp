#include "transport/ucx/peer.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace troupe::ucx {
namespace {

// Bounds how long deadlines and other peers wait.
constexpr uint64_t bytes_per_turn = 2 * MiB;
constexpr size_t most_gets_in_flight = 128;

}  // namespace

std::vector<ByteCopy> merge_adjacent(std::span<const ByteCopy> copies) {
  std::vector<ByteCopy> merged;
  for (const ByteCopy& copy : copies) {
    if (!merged.empty() && merged.back().source_offset + merged.back().bytes == copy.source_offset &&
        merged.back().target_offset + merged.back().bytes == copy.target_offset) {
      merged.back().bytes += copy.bytes;
    } else if (copy.bytes > 0) {
      merged.push_back(copy);
    }
  }
  return merged;
}

void Peer::add(Pull pull, std::vector<Outcome>& ended) {
  for (const ByteCopy& copy : pull.copies) {
    const bool fits_source = fits(copy.source_offset, copy.bytes, source_.bytes);
    if (fits_source && fits(copy.target_offset, copy.bytes, local_.memory().size())) continue;
    ended.push_back({std::move(pull.done), bad_input("a copy of ", copy.bytes, " bytes is outside the ",
                                                     fits_source ? "target" : "source", " pool")});
    return;
  }
  pull.copies = merge_adjacent(pull.copies);
  pulls_.push_back(std::move(pull));
}

void Peer::abandon(Error reason) {
  if (!failure_) failure_ = std::move(reason);
  if (connection_) connection_->close();
}

bool Peer::advance(Time now, std::vector<Outcome>& ended) {
  bool worked = false;
  if (connection_) {
    worked = connection_->poll();
    if (!failure_) failure_ = connection_->failure();
    if (connection_->closed() && connection_->in_flight() == 0) {
      connection_.reset();
      rewind();
    }
  }
  if (failure_) {
    for (; !connection_ && !pulls_.empty(); pulls_.pop_front()) {
      ended.push_back({std::move(pulls_.front().done), *failure_});
    }
    return worked;
  }

  expire(now, ended);
  if (pulls_.empty()) return worked;
  if (connection_) return transfer(ended) || worked;
  connection_.emplace(local_, source_);
  return true;
}

void Peer::expire(Time now, std::vector<Outcome>& ended) {
  for (auto pull = pulls_.begin(); pull != pulls_.end();) {
    const bool first = pull == pulls_.begin();
    if (pull->deadline > now) {
      ++pull;
    } else if (first && has_gets_in_flight()) {
      // Only this recalls them. The pulls behind this one get a new connection.
      connection_->close();
      ++pull;
    } else {
      ended.push_back({std::move(pull->done), unavailable("the pull timed out")});
      pull = pulls_.erase(pull);
      if (first) rewind();
    }
  }
}

bool Peer::transfer(std::vector<Outcome>& ended) {
  if (!connection_->ready()) return false;
  link_.transport = connection_->transport();
  started_ = true;
  const std::vector<ByteCopy>& copies = pulls_.front().copies;
  if (next_copy_ == copies.size() && !has_gets_in_flight()) {
    for (const ByteCopy& copy : copies) link_.pulled_bytes += copy.bytes;
    ended.push_back({std::move(pulls_.front().done), {}});
    pulls_.pop_front();
    rewind();
    return true;
  }

  uint64_t asked = 0;
  while (next_copy_ < copies.size() && asked < bytes_per_turn && connection_->ready() &&
         connection_->in_flight() < most_gets_in_flight) {
    const ByteCopy& copy = copies[next_copy_];
    const auto rest = local_.memory().subspan(copy.target_offset + next_byte_, copy.bytes - next_byte_);
    const uint64_t bytes = connection_->get(copy.source_offset + next_byte_, rest);
    asked += bytes;
    next_byte_ += bytes;
    if (next_byte_ == copy.bytes) {
      ++next_copy_;
      next_byte_ = 0;
    }
  }
  return asked > 0;
}

void Peer::rewind() {
  started_ = false;
  next_copy_ = 0;
  next_byte_ = 0;
}

std::optional<Time> Peer::next_turn(Time now) const {
  // UCX may finish closing without raising an event.
  if (connection_ && connection_->closed()) return now + std::chrono::milliseconds(1);
  if (pulls_.empty()) return std::nullopt;
  return std::ranges::min_element(pulls_, {}, &Pull::deadline)->deadline;
}

}  // namespace troupe::ucx
