// Finds the tokens that are matched as whole strings, before the text around them is split.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/ids.hpp"
#include "text/bpe/rewriter.hpp"

namespace troupe::bpe {

struct AddedToken {
  TokenId id = 0;
  std::string content;
  bool template_only = false;  // found only where none of its bytes came from the request
  bool normalized = false;     // matched after the normalizer has run
  bool single_word = false;    // not matched inside a word
  bool strips_left = false;    // takes the white space beside it
  bool strips_right = false;
};

class AddedTokenFinder {
 public:
  struct Match {
    TokenId id = 0;
    ByteRange range;
  };

  void add(AddedToken token);
  // The leftmost token from `from` on, and the longest of those.
  std::optional<Match> find(PromptView prompt, size_t from) const;

 private:
  struct Node {
    std::string labels;  // one byte for each child
    std::vector<uint32_t> children;
    std::optional<AddedToken> token;
  };

  const AddedToken* longest_at(PromptView prompt, size_t begin) const;

  std::vector<Node> trie_{1};
  std::bitset<256> first_bytes_;
};

}  // namespace troupe::bpe
