// Merges the symbols of a word, lowest rank first and leftmost on a tie.
//
// A long word is merged a window at a time, with the same result. A row of tokens is the encoding of its text exactly
// when each two neighbours are the encoding of theirs. So the last few tokens are merged again with the new window, and
// if the first of them comes out unchanged, everything before it stands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/ids.hpp"
#include "text/bpe/merge_table.hpp"

namespace troupe::bpe {

class WordMerger {
 public:
  explicit WordMerger(const MergeTable& table, size_t window = 1024) : table_(table), window_(window) {}

  void push(TokenId symbol) {
    symbols_.push_back(symbol);
    if (symbols_.size() - merged_symbols_ == window_) merge_window();
  }
  // Appends the word's tokens, and begins another word.
  void finish(std::vector<TokenId>& ids);

 private:
  struct Token {
    TokenId id = 0;
    uint32_t symbols = 0;
  };
  struct Node {
    Token token;  // of no symbols once merged into the node before it
    uint32_t previous = 0;
    const MergeTable::Merge* with_next = nullptr;
  };

  void merge_window();
  void merge(std::span<const TokenId> symbols);
  void offer_pair(uint32_t left);

  const MergeTable& table_;
  size_t window_;
  std::vector<TokenId> symbols_;
  std::vector<Token> tokens_;  // the encoding of the first `merged_symbols_`
  size_t merged_symbols_ = 0;
  std::vector<Node> nodes_;      // one for each symbol being merged
  std::vector<uint64_t> queue_;  // a heap of rank and position
};

}  // namespace troupe::bpe
