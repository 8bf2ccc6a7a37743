#pragma once

#include <string>

#include "base/clock.hpp"
#include "model/files/progress.hpp"

namespace troupe {

// Draws on stderr: a bar with size, rate and time left on a terminal, and a few plain lines a file otherwise.
ProgressCallback stderr_progress_bar();

class ProgressBar {
 public:
  // `columns` is the terminal's width, or 0 for a log.
  explicit ProgressBar(int32_t columns) : columns_(columns) {}

  // What to print for this report; usually nothing.
  std::string update(const DownloadProgress& progress, Time now);

 private:
  std::string figures(const DownloadProgress& progress, Time now) const;

  int32_t columns_;
  DownloadProgress first_;  // of the current file
  DownloadProgress printed_;
  Time started_at_;
  Time printed_at_;
};

}  // namespace troupe
