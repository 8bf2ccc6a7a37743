#include "model/files/progress_bar.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "base/units.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

double share_done(const DownloadProgress& progress) {
  if (progress.done_bytes >= progress.total_bytes) return 1;
  return static_cast<double>(progress.done_bytes) / static_cast<double>(progress.total_bytes);
}

std::string format_wait(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds, 1e9)) + 1;
  if (whole >= 3600) return concat(whole / 3600, "h ", whole / 60 % 60, "m");
  return whole >= 60 ? concat(whole / 60, "m ", whole % 60, "s") : concat(whole, "s");
}

int32_t stderr_columns() {
  if (::isatty(STDERR_FILENO) == 0) return 0;
  winsize size = {};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressCallback stderr_progress_bar() {
  return [bar = ProgressBar(stderr_columns())](const DownloadProgress& progress) mutable {
    std::cerr << bar.update(progress, Clock::now());
  };
}

std::string ProgressBar::update(const DownloadProgress& progress, Time now) {
  const bool fresh = progress.file != first_.file || progress.done_bytes < printed_.done_bytes;
  if (fresh) {
    first_ = progress;
    started_at_ = now;
  }
  const bool finished = share_done(progress) == 1;
  if (!fresh && progress.done_bytes == printed_.done_bytes) return "";
  const auto tenths = [](const DownloadProgress& of) { return static_cast<int>(10 * share_done(of)); };
  const bool due = columns_ > 0 ? fresh || now - printed_at_ >= 100ms
                                : (fresh && progress.total_bytes > 16 * MiB) ||
                                      (now - printed_at_ >= 5s && !fresh && tenths(progress) > tenths(printed_));
  if (fresh || due || finished) {
    printed_ = progress;
    printed_at_ = now;
  }
  if (!due && !finished) return "";
  const std::string numbers = figures(progress, now);
  if (columns_ == 0) return concat("downloading ", progress.file, " ", numbers, "\n");

  // A line as wide as the terminal would wrap, and could not be redrawn.
  constexpr int32_t figures_columns = 43;
  const int32_t name_columns = static_cast<int32_t>(progress.file.size());
  const int32_t width = std::clamp(columns_ - name_columns - figures_columns - 5, 5, 30);
  const auto filled = static_cast<size_t>(width * share_done(progress));
  const std::string line =
      concat(progress.file, " [", std::string(filled, '#'), std::string(width - filled, '-'), "] ", numbers);
  return concat("\r", line.substr(0, columns_ - 1), "\x1b[K", finished ? "\n" : "");
}

std::string ProgressBar::figures(const DownloadProgress& progress, Time now) const {
  std::string text = concat(static_cast<int>(100 * share_done(progress)), "% of ", format_size(progress.total_bytes));
  if (now == started_at_ || progress.done_bytes <= first_.done_bytes) return text;
  const double rate = static_cast<double>(progress.done_bytes - first_.done_bytes) / to_seconds(now - started_at_);
  text += concat(", ", format_size(static_cast<uint64_t>(rate)), "/s");
  if (share_done(progress) == 1) return text;
  return concat(text, ", ", format_wait(static_cast<double>(progress.total_bytes - progress.done_bytes) / rate),
                " left");
}

}  // namespace troupe
