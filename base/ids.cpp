#include "base/ids.hpp"

#include <unistd.h>

#include <string_view>
#include <vector>

#include "base/assert.hpp"

namespace troupe {

std::string to_hex(std::span<const uint8_t> bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) text += {digits[byte >> 4], digits[byte & 15]};
  return text;
}

uint64_t random_u64() {
  uint64_t value = 0;
  TROUPE_ASSERT(getentropy(&value, sizeof value) == 0);
  return value;
}

std::string random_hex(size_t bytes) {
  std::vector<uint8_t> value(bytes);
  TROUPE_ASSERT(getentropy(value.data(), value.size()) == 0);
  return to_hex(value);
}

}  // namespace troupe
