#include "transport/ucx/peer.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace troupe::ucx {
namespace {

// Bounds how long deadlines and other peers wait.
constexpr uint64_t bytes_per_turn = 2 * MiB;
// Enough to fill 100 Gb/s over a round trip of 300 µs. A new pull waits behind no more than this.
constexpr uint64_t most_bytes_in_flight = 4 * MiB;
constexpr size_t most_gets_in_flight = 128;

}  // namespace

void Peer::add(PullOrder order, std::vector<PullOutcome>& ended) {
  for (const ByteCopy& copy : order.copies) {
    const bool fits_source = fits(copy.source_offset, copy.bytes, source_.bytes);
    if (fits_source && fits(copy.target_offset, copy.bytes, local_.memory().size())) continue;
    ended.push_back({std::move(order.done), bad_input("a copy of ", copy.bytes, " bytes is outside the ",
                                                      fits_source ? "target" : "source", " pool")});
    return;
  }
  pulls_.emplace_back(std::move(order));
}

void Peer::abandon(Error reason) {
  if (!failure_) failure_ = std::move(reason);
  if (connection_) connection_->close();
}

bool Peer::advance(Time now, std::vector<PullOutcome>& ended) {
  bool worked = false;
  if (connection_) {
    worked = connection_->poll();
    if (!failure_) failure_ = connection_->failure();
    if (connection_->closed() && connection_->in_flight() == 0) drop_connection();
  }
  if (failure_) {
    for (; !connection_ && !pulls_.empty(); pulls_.pop_front()) ended.push_back(pulls_.front().fail(*failure_));
    return worked;
  }

  expire(now, ended);
  if (pulls_.empty()) return worked;
  if (connection_) return transfer(ended) || worked;
  connection_.emplace(local_, source_);
  return true;
}

void Peer::drop_connection() {
  connection_.reset();
  gets_.clear();
  bytes_in_flight_ = 0;
  for (Pull& pull : pulls_) pull.rewind();
}

void Peer::expire(Time now, std::vector<PullOutcome>& ended) {
  pulls_.remove_if([&](Pull& pull) {
    if (pull.deadline() > now) return false;
    if (pull.awaits_bytes()) {
      // Only this recalls its gets. The other pulls go on over a new connection.
      connection_->close();
      return false;
    }
    ended.push_back(pull.fail(unavailable("the pull timed out")));
    return true;
  });
}

bool Peer::transfer(std::vector<PullOutcome>& ended) {
  if (!connection_->ready()) return false;
  link_.transport = connection_->transport();
  uint64_t asked = 0;
  take_landed();
  while (asked < bytes_per_turn) {
    const uint64_t bytes = ask();
    if (bytes == 0) break;
    asked += bytes;
    // Over shared memory it has landed already.
    take_landed();
  }
  const size_t finished = pulls_.remove_if([&](Pull& pull) {
    if (!pull.all_asked_for() || pull.awaits_bytes()) return false;
    link_.pulled_bytes += pull.total_bytes();
    ended.push_back(pull.succeed());
    return true;
  });
  return asked > 0 || finished > 0;
}

uint64_t Peer::ask() {
  if (!connection_->ready() || gets_.size() >= most_gets_in_flight || bytes_in_flight_ >= most_bytes_in_flight)
    return 0;
  const auto pull = std::ranges::find_if_not(pulls_, &Pull::all_asked_for);
  if (pull == pulls_.end()) return 0;
  pulls_.splice(pulls_.end(), pulls_, pull);

  const ByteCopy copy = pull->next();
  const auto target = local_.memory().subspan(copy.target_offset, copy.bytes);
  const uint64_t bytes = connection_->get(copy.source_offset, target);
  pull->note_asked(bytes);
  gets_.push_back({&*pull, target.first(bytes)});
  bytes_in_flight_ += bytes;
  return bytes;
}

void Peer::take_landed() {
  for (; connection_->ready() && gets_.size() > connection_->in_flight(); gets_.pop_front()) {
    gets_.front().pull->note_landed(gets_.front().target);
    bytes_in_flight_ -= gets_.front().target.size();
  }
}

std::optional<Time> Peer::next_turn(Time now) const {
  // UCX may finish closing without raising an event.
  if (connection_ && connection_->closed()) return now + std::chrono::milliseconds(1);
  if (pulls_.empty()) return std::nullopt;
  return std::ranges::min_element(pulls_, {}, &Pull::deadline)->deadline();
}

}  // namespace troupe::ucx
