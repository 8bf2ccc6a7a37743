#pragma once

#include <string>
#include <string_view>

namespace troupe::test {

inline std::string repeated(std::string_view text, size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

}  // namespace troupe::test
