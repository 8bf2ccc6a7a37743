// Turns tokens back into bytes. A token's bytes never depend on its neighbours, so replies can be streamed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.hpp"

namespace troupe::bpe {

class Decoder {
 public:
  enum class LeadingSpace : uint8_t { kept, one_dropped, dropped_from_first_token };
  struct Rules {
    std::string space_mark;  // stands for a space, if not empty
    bool byte_alphabet = false;
    bool byte_fallback = false;
    LeadingSpace leading_space = LeadingSpace::kept;
  };

  explicit Decoder(Rules rules) : rules_(std::move(rules)) {}
  void add_token(std::string_view spelling, TokenId id);

  int32_t size() const { return static_cast<int32_t>(tokens_.size()); }
  bool strips_leading_space() const { return rules_.leading_space != LeadingSpace::kept; }
  std::string_view bytes(TokenId id) const;
  std::string decode(std::span<const TokenId> ids) const;

 private:
  struct Token {
    std::string bytes;
    bool is_fallback_byte = false;
  };

  Token read(std::string_view spelling) const;

  Rules rules_;
  std::vector<Token> tokens_;
};

}  // namespace troupe::bpe
