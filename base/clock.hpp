#pragma once

#include <chrono>

namespace troupe {

// Deciding classes take a Time as an argument and never read the clock, so that they run in virtual time too.
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace troupe
