#include "text/bpe/byte_alphabet.hpp"

#include <array>
#include <cstdint>

#include "text/bpe/characters.hpp"

namespace troupe::bpe {
namespace {

// Printable Latin-1 stands for itself, and the other bytes take the code points from 256 on.
constexpr auto code_of_byte = [] {
  std::array<uint16_t, 256> codes{};
  uint16_t next_spare = 256;
  for (uint16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = printable ? byte : next_spare++;
  }
  return codes;
}();

constexpr auto byte_of_code = [] {
  std::array<int16_t, 512> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) bytes[code_of_byte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelling;
  spelling.reserve(bytes.size());
  for (const char byte : bytes) {
    const unsigned code = code_of_byte[static_cast<uint8_t>(byte)];
    if (code < 0x80) {
      spelling += byte;
    } else {
      spelling += static_cast<char>(0xC0U | (code >> 6U));
      spelling += static_cast<char>(0x80U | (code & 0x3FU));
    }
  }
  return spelling;
}

std::optional<std::string> from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const Character next = character_at(spelling, at);
    if (next.code >= std::ssize(byte_of_code) || byte_of_code[next.code] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_of_code[next.code]);
    at += next.length;
  }
  return bytes;
}

}  // namespace troupe::bpe
