#pragma once

// Reads and words the fields of an answer. A field that is missing or of another type is never an error, since an actor
// that is down has few, and a cluster of another release has others.

#include <span>
#include <string>
#include <string_view>

#include "api/json_text.hpp"

namespace troupe::cli {

// Null, empty or zero if there is no such field.
const Json& member(const Json& object, std::string_view key);
std::span<const Json> list_in(const Json& object, std::string_view key);
std::string text_in(const Json& object, std::string_view key);
double number_in(const Json& object, std::string_view key);

// The value in the human unit that the end of its key implies, such as "1.5 GiB" for "memory_bytes"; "-" for nothing.
std::string shown(const Json& object, std::string_view key);
// The key without that unit: "memory".
std::string label_of(std::string_view key);

// One line, in ASCII, so that it is as safe on a terminal as the tables are.
std::string json_line(const Json& value);

}  // namespace troupe::cli
