// Steps through text that is already known to be valid UTF-8.
#pragma once

#include <utf8proc.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "text/utf8_stream.hpp"

namespace troupe::bpe {

struct Character {
  int32_t code = 0;
  size_t length = 0;
};

inline Character character_at(std::string_view text, size_t begin) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data()) + begin;
  if (*bytes < 0x80) return {*bytes, 1};
  int32_t code = 0;
  const auto length = utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size() - begin), &code);
  return {code, static_cast<size_t>(length)};
}

inline Character character_before(std::string_view text, size_t end) {
  size_t begin = end - 1;
  while (continues_character(text[begin])) --begin;
  return character_at(text, begin);
}

inline void append_character(std::string& text, int32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(code, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(length));
}

}  // namespace troupe::bpe
