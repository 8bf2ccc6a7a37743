// Cuts text into the words within which tokens merge. Words are handed on one at a time, so that a caller who has seen
// enough pays nothing for the rest.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "text/bpe/pattern.hpp"

namespace troupe::bpe {

struct Piece {
  std::string_view text;
  bool starts_input = false;
};
using PieceSink = std::function<Status(Piece)>;

struct PreTokenizer {
  struct Split {
    // What becomes of a match.
    enum class Behavior : uint8_t { isolated, removed, contiguous, merged_with_previous, merged_with_next };
    Pattern pattern;
    Behavior behavior = Behavior::isolated;
    bool invert = false;
  };
  // Adds the prefix to a piece that lacks it.
  struct Prefix {
    std::string prefix;
    bool only_at_start = false;
  };
  struct MarkSpaces {
    std::string mark;
  };
  struct ToByteAlphabet {};
  using Step = std::variant<Split, Prefix, MarkSpaces, ToByteAlphabet>;

  // A sink that runs the steps and gives each word to `words`. It refers to this object.
  PieceSink feeding(PieceSink words) const;

  std::vector<Step> steps;
};

}  // namespace troupe::bpe
