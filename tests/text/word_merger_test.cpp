#include "text/bpe/word_merger.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

namespace troupe::bpe {
namespace {

constexpr TokenId letters = 3;

// Shuffled, so that a merge may outrank those that make its parts, as in vocabularies converted from SentencePiece.
MergeTable random_table(std::mt19937& random) {
  std::vector<std::array<TokenId, 3>> merges;
  for (TokenId merged = letters; merged < 30; ++merged) {
    std::uniform_int_distribution<TokenId> earlier(0, std::max(letters - 1, merged / 2));
    merges.push_back({earlier(random), earlier(random), merged});
  }
  std::ranges::shuffle(merges, random);
  MergeTable table;
  for (const auto& [left, right, merged] : merges) table.add(left, right, merged);
  return table;
}

std::vector<TokenId> merge_by_definition(const MergeTable& table, std::vector<TokenId> tokens) {
  while (true) {
    const MergeTable::Merge* best = nullptr;
    auto best_place = tokens.begin();
    for (auto place = tokens.begin(); place + 1 < tokens.end(); ++place) {
      const MergeTable::Merge* merge = table.find(place[0], place[1]);
      if (merge != nullptr && (best == nullptr || merge->rank < best->rank)) {
        best = merge;
        best_place = place;
      }
    }
    if (best == nullptr) return tokens;
    *best_place = best->merged;
    tokens.erase(best_place + 1);
  }
}

std::vector<TokenId> merge_in_windows(const MergeTable& table, const std::vector<TokenId>& word, size_t window) {
  WordMerger merger(table, window);
  for (const TokenId symbol : word) merger.push(symbol);
  std::vector<TokenId> ids;
  merger.finish(ids);
  return ids;
}

TEST(WordMerger, WindowsDoNotChangeTheTokens) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const MergeTable table = random_table(random);
    std::vector<TokenId> word(60);
    std::ranges::generate(word, [&] { return static_cast<TokenId>(random() % letters); });
    const auto expected = merge_by_definition(table, word);
    for (const size_t window : {1, 2, 7, 60, 1024}) ASSERT_EQ(merge_in_windows(table, word, window), expected) << seed;
  }
}

TEST(WordMerger, TheLastSymbolCanChangeEveryToken) {
  // Later pairs merge first, so each new symbol shifts all the pairs before it.
  MergeTable table;
  for (TokenId left = 50; left >= 0; --left) table.add(left, left + 1, 100 + left);
  std::vector<TokenId> word;
  for (TokenId symbol = 0; symbol < 50; ++symbol) {
    word.push_back(symbol);
    EXPECT_EQ(merge_in_windows(table, word, 3), merge_by_definition(table, word));
  }
}

}  // namespace
}  // namespace troupe::bpe
