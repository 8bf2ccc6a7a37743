#include "base/units.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>

namespace troupe {
namespace {

struct Unit {
  std::string_view name;
  uint64_t scale;
};

constexpr uint64_t TiB = 1024 * GiB;
constexpr auto size_units = std::to_array<Unit>({
    {"", 1},
    {"b", 1},  //
    {"k", KiB},
    {"ki", KiB},
    {"kib", KiB},
    {"kb", 1'000},  //
    {"m", MiB},
    {"mi", MiB},
    {"mib", MiB},
    {"mb", 1'000'000},  //
    {"g", GiB},
    {"gi", GiB},
    {"gib", GiB},
    {"gb", 1'000'000'000},  //
    {"t", TiB},
    {"ti", TiB},
    {"tib", TiB},
    {"tb", 1'000'000'000'000},  //
});

constexpr uint64_t second_ns = 1'000'000'000;
constexpr auto duration_units = std::to_array<Unit>({{"ms", second_ns / 1000},
                                                     {"s", second_ns},
                                                     {"m", 60 * second_ns},
                                                     {"min", 60 * second_ns},
                                                     {"h", 3600 * second_ns}});

// A decimal number times its unit. The bound leaves room to add two results, or one to a point in time.
Result<uint64_t> parse_quantity(std::string_view text, std::span<const Unit> units, std::string_view examples) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  if (text.starts_with('-')) return bad_input("cannot be negative; write ", examples);

  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  std::string name;
  for (const unsigned char letter : text.substr(digits.size())) {
    if (!std::isblank(letter)) name += static_cast<char>(std::tolower(letter));
  }
  const auto unit = std::ranges::find(units, name, &Unit::name);

  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end() || unit == units.end() ||
      (unit->scale == 1 && number != std::floor(number))) {
    return bad_input("expected a number and a unit; write ", examples);
  }
  const double value = std::round(number * static_cast<double>(unit->scale));
  if (value >= 0x1p62) return bad_input("is too large; write ", examples);
  return static_cast<uint64_t>(value);
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text) {
  return parse_quantity(text, size_units, "a size such as 512MiB, 1.5GiB or 2GB");
}

std::string format_size(uint64_t bytes) {
  constexpr std::array names = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  // Compared after rounding, so that nothing is shown as "1024 MiB".
  for (; std::round(value * 10) >= 10240; ++unit) value /= 1024;
  return concat(std::round(value * 10) / 10, ' ', names[unit]);
}

Result<Duration> parse_duration(std::string_view text) {
  const uint64_t count = TROUPE_TRY(parse_quantity(text, duration_units, "a time such as 250ms, 30s, 2m or 1h"));
  return std::chrono::nanoseconds(count);
}

}  // namespace troupe
