#pragma once

#include <optional>
#include <string>

#include "actors/process/subprocess.hpp"
#include "cluster/control/backoff.hpp"

namespace troupe {

// A process that is started again when it ends: soon at first, then ever more slowly until one run lasts.
class Supervised {
 public:
  bool running() const { return process_.has_value(); }
  bool due(Time now) const { return !process_ && now >= next_start_; }
  Time next_start() const { return next_start_; }
  pid_t pid() const { return process_ ? process_->pid() : 0; }
  int32_t restarts() const { return std::max(0, starts_ - 1); }

  // An error counts as a run that ended at once.
  Status started(Result<Subprocess> process, Time now);
  void kill() const;
  // How the process ended, if it just has.
  std::optional<std::string> reap(Time now);

 private:
  std::optional<Subprocess> process_;
  Backoff backoff_{std::chrono::milliseconds(100), std::chrono::seconds(30)};
  Time started_at_;
  Time next_start_;
  int32_t starts_ = 0;
};

}  // namespace troupe
