#pragma once

// Characters as Python sees them. A character is a byte and the UTF-8 continuation bytes after it, so any bytes can
// be walked in both directions; a malformed one reads as U+FFFD.

#include <cstddef>
#include <string>
#include <string_view>

namespace troupe::jinja {

inline bool continues_char(char byte) {
  return (byte & 0xC0) == 0x80;
}

struct Char {
  char32_t code = 0;
  size_t begin = 0;
  size_t end = 0;
};

Char char_at(std::string_view text, size_t begin);
Char char_before(std::string_view text, size_t end);
std::string encode(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_letter_or_number(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
bool is_cased(char32_t code);
bool is_printable(char32_t code);

enum class Case : unsigned char { lower, upper, title };
// The character in another case, which may be several characters or depend on its neighbours in `text`.
std::string in_case(std::string_view text, Char character, Case wanted);

}  // namespace troupe::jinja
