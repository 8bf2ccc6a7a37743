#pragma once

// Values as text, exactly as Python's str, repr and json.dumps write them. An escape sequence has the origin of the
// character it stands for.

#include "text/jinja/value.hpp"

namespace troupe::jinja {

void print(StrBuilder& out, const Value& value);
Str to_str(const Value& value);
Str repr(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Str> indent;
  Str item_separator;
  Str key_separator;
};

Str to_json(const Value& value, const JsonStyle& style);

}  // namespace troupe::jinja
