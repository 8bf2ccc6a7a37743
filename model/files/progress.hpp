#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace troupe {

struct DownloadProgress {
  std::string file;
  uint64_t done_bytes = 0;  // includes what an earlier run fetched
  uint64_t total_bytes = 0;
};

// Called on the downloading thread, at the start and end of each file and often between. May be empty.
using ProgressCallback = std::function<void(const DownloadProgress&)>;

}  // namespace troupe
