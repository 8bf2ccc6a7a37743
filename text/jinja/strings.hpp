#pragma once

// Python's string algorithms. Each byte of a result keeps the origin of the byte it was made from.

#include <string>

#include "text/jinja/unicode.hpp"
#include "text/jinja/value.hpp"

namespace troupe::jinja {

size_t find_text(std::string_view text, std::string_view wanted, size_t begin = 0);
size_t find_last_text(std::string_view text, std::string_view wanted);

enum class Side : uint8_t { left, right, both };

// `characters` and `separator` mean white space unless they are set. A negative limit is none.
Str strip(const Str& text, const Value& characters, Side side);
List split(const Str& text, const Value& separator, int64_t limit);
List split_from_right(const Str& text, const Value& separator, int64_t limit);
List split_lines(const Str& text, bool keep_ends);
Str replace(const Str& text, const Str& old_text, const Str& new_text, int64_t limit);
Str join(const List& items, const Str& separator);
// `side` is where the filling goes. When it cannot be even, the right gets more.
Str pad(const Str& text, int64_t width, const Str& fill, Side side);
Str center(const Str& text, int64_t width, const Str& fill);

Str to_lower(const Str& text);
Str to_upper(const Str& text);
Str capitalize(const Str& text);
Str escape_html(const Str& text);

// Replaces each character for which `replacement` returns a string that is not empty.
template <class Replacement>
void add_rewritten(StrBuilder& out, const Str& text, Replacement replacement) {
  Run::step(text.size() / 4);
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const Char character = char_at(text.view(), at);
    at = character.end;
    const std::string other = replacement(character);
    if (other.empty()) continue;
    out.add(text.between(copied, character.begin));
    out.add(other, text.from_request_at(character.begin));
    copied = at;
  }
  out.add(text.from(copied));
}

template <class Replacement>
Str rewritten(const Str& text, Replacement replacement) {
  StrBuilder out;
  add_rewritten(out, text, replacement);
  return out.finish();
}

// `choose` gives each character's case, knowing the character before it (0 for the first).
Str change_case(const Str& text, Case (*choose)(char32_t previous, char32_t current));

}  // namespace troupe::jinja
