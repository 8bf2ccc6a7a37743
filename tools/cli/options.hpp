#pragma once

// What the commands share in declaring and reading their options.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own
class App;
}

namespace troupe::cli {

// Parsing sets one to the chosen command.
using Action = std::function<Status()>;

// An option's type name tells the help, and Tab, what its value is. A positional with none goes by its own name.
namespace takes {

inline constexpr const char* file = "FILE";
inline constexpr const char* folder = "FOLDER";
inline constexpr const char* model = "MODEL";
inline constexpr const char* node = "NODE";
inline constexpr const char* tenant = "TENANT";
inline constexpr const char* actor = "ACTOR";
inline constexpr const char* replica = "REPLICA";
inline constexpr const char* worker = "WORKER";
inline constexpr char choice_separator = '|';

inline std::string one_of(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) text.append(text.empty() ? 0 : 1, choice_separator).append(name);
  return text;
}

// The names of an enum's values, both ends included.
template <class Enum>
std::string one_of(Enum first, Enum last) {
  std::vector<std::string_view> names;
  for (int value = static_cast<int>(first); value <= static_cast<int>(last); ++value) {
    names.push_back(to_string(static_cast<Enum>(value)));
  }
  return one_of(names);
}

}  // namespace takes

// With the option's name before its error.
template <class T>
Result<T> of_option(const char* option, Result<T> result) {
  if (!result) return result.error().within(option);
  return result;
}

// A bare number is seconds.
inline Result<Duration> read_time(const char* option, const std::string& text, bool may_be_zero = false) {
  const bool bare = text.find_first_not_of("0123456789.") == std::string::npos;
  const Duration time = TROUPE_TRY(of_option(option, parse_duration(bare ? text + "s" : text)));
  if (time == Duration::zero() && !may_be_zero) return bad_input(option, ": cannot be zero");
  return time;
}

}  // namespace troupe::cli
