// Whatever bytes go in, whole UTF-8 characters come out, and the same ones however the bytes are split. Each maximal
// invalid subpart becomes one U+FFFD, as Unicode recommends and as Python's errors="replace" does.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

class Utf8Stream {
 public:
  // Holds back an unfinished character.
  std::string push(std::string_view bytes);
  // U+FFFD if a character is unfinished. The stream can then be used again.
  std::string finish();

 private:
  std::string unfinished_;
};

std::string to_valid_utf8(std::string_view bytes);
bool is_valid_utf8(std::string_view bytes);

constexpr bool continues_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

}  // namespace troupe
