#include "text/jinja/unicode.hpp"

#include <utf8proc.h>

#include <array>

namespace troupe::jinja {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= first && category <= last;
}

std::string lowered(std::string_view text, Char character) {
  if (character.code == U'İ') return "i\u0307";
  if (character.code == U'Σ' && character.begin > 0 && is_cased(char_before(text, character.begin).code) &&
      (character.end == text.size() || !is_cased(char_at(text, character.end).code))) {
    return "ς";
  }
  return encode(utf8proc_tolower(static_cast<int32_t>(character.code)));
}

// Letters such as ß and ﬁ have no single capital; case folding spells them out.
std::string raised(char32_t code, Case wanted) {
  std::array<int32_t, 4> parts{};
  auto count =
      utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || !is_lower(code)) {
    parts[0] = static_cast<int32_t>(code);
    count = 1;
  }
  std::string result = encode(wanted == Case::title ? utf8proc_totitle(parts[0]) : utf8proc_toupper(parts[0]));
  for (int i = 1; i < count; ++i) result += encode(wanted == Case::title ? parts[i] : utf8proc_toupper(parts[i]));
  return result;
}

}  // namespace

Char char_at(std::string_view text, size_t begin) {
  size_t end = begin + 1;
  while (end < text.size() && continues_char(text[end])) ++end;
  int32_t code = static_cast<unsigned char>(text[begin]);
  if (code >= 0x80) {
    utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[begin]), static_cast<utf8proc_ssize_t>(end - begin), &code);
  }
  return {code < 0 ? U'\uFFFD' : static_cast<char32_t>(code), begin, end};
}

Char char_before(std::string_view text, size_t end) {
  size_t begin = end - 1;
  while (begin > 0 && continues_char(text[begin])) --begin;
  return char_at(text.substr(0, end), begin);
}

std::string encode(char32_t code) {
  if (!utf8proc_codepoint_valid(static_cast<int32_t>(code))) code = U'\uFFFD';
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data())};
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_letter(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_letter_or_number(char32_t code) {
  return is_letter(code) || in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_upper(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_lower(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool is_cased(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::string in_case(std::string_view text, Char character, Case wanted) {
  return wanted == Case::lower ? lowered(text, character) : raised(character.code, wanted);
}

}  // namespace troupe::jinja
