#pragma once

// Splits a template into tokens, with Jinja's trim_blocks and lstrip_blocks already applied to the text between tags.
// Every line ending counts as "\n", and one at the very end is dropped.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::jinja {

struct Token {
  enum class Kind : uint8_t { text, print_begin, block_begin, tag_end, name, string, integer, real, symbol, end };

  Kind kind = Kind::end;
  std::string text;  // a string's value, or a number without its underscores
  int line = 0;
};

// The last token is always an end.
std::vector<Token> tokenize(std::string_view source);

}  // namespace troupe::jinja
