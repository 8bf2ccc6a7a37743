#pragma once

// The words of a message about something that a user mistyped. Whatever was typed, the message stays one short line.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace troupe {

// Shortened, and with all but printable ASCII escaped, so that a pasted no-break space or curly quote shows.
std::string printable(std::string_view typed);

// "a, b or c"
std::string either_of(std::span<const std::string_view> names);

// The name that `typed` is a likely slip for, if any.
std::optional<std::string_view> nearest_name(std::string_view typed, std::span<const std::string_view> names);

// The index of `typed` in `names`.
Result<size_t> choose(std::string_view typed, std::span<const std::string_view> names);

}  // namespace troupe
