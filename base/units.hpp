#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace troupe {

inline constexpr uint64_t KiB = 1024;
inline constexpr uint64_t MiB = 1024 * KiB;
inline constexpr uint64_t GiB = 1024 * MiB;

// "2GiB" and "2g" are powers of 1024, "2 GB" is a power of 1000. Case and spaces do not matter.
Result<uint64_t> parse_size(std::string_view text);
// "1.5 GiB"
std::string format_size(uint64_t bytes);

// "250ms", "30s", "2m" or "1h".
Result<Duration> parse_duration(std::string_view text);

template <class T>
constexpr T divide_up(T dividend, T divisor) {
  return (dividend + divisor - 1) / divisor;
}

}  // namespace troupe
