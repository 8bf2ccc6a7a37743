// Looks into JSON of any shape without throwing.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "text/json_parser.hpp"

namespace troupe {

// Null if it is absent.
inline const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

// Empty unless the member is a string.
inline std::string_view text_of(const Json& object, const char* name) {
  const Json& found = member(object, name);
  return found.is_string() ? found.get_ref<const std::string&>() : std::string_view();
}

}  // namespace troupe
