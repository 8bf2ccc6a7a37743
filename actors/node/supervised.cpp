#include "actors/node/supervised.hpp"

namespace troupe {

Status Supervised::started(Result<Subprocess> process, Time now) {
  ++starts_;
  started_at_ = now;
  if (!process) {
    next_start_ = now + backoff_.next();
    return process.error();
  }
  process_.emplace(std::move(*process));
  return {};
}

void Supervised::kill() const {
  if (process_) process_->kill();
}

std::optional<std::string> Supervised::reap(Time now) {
  constexpr Duration lasting_run = std::chrono::seconds(10);
  auto ending = process_ ? process_->reap() : std::nullopt;
  if (!ending) return std::nullopt;
  process_.reset();
  if (now - started_at_ >= lasting_run) backoff_.reset();
  next_start_ = now + backoff_.next();
  return ending;
}

}  // namespace troupe
