#include "text/bpe/word_merger.hpp"

#include <algorithm>
#include <functional>

namespace troupe::bpe {

void WordMerger::finish(std::vector<TokenId>& ids) {
  if (merged_symbols_ < symbols_.size()) merge_window();
  for (const Token token : tokens_) ids.push_back(token.id);
  symbols_.clear();
  tokens_.clear();
  merged_symbols_ = 0;
}

void WordMerger::merge_window() {
  size_t kept = tokens_.size();
  size_t begin = merged_symbols_;
  for (size_t step_back = 2;; step_back *= 2) {
    for (size_t i = 0; i < step_back && kept > 0; ++i) begin -= tokens_[--kept].symbols;
    merge(std::span(symbols_).subspan(begin));
    if (kept == 0 || nodes_[0].token.symbols == tokens_[kept].symbols) break;
  }
  tokens_.resize(kept);
  for (size_t at = 0; at < nodes_.size(); at += nodes_[at].token.symbols) tokens_.push_back(nodes_[at].token);
  merged_symbols_ = symbols_.size();
}

void WordMerger::merge(std::span<const TokenId> symbols) {
  nodes_.resize(symbols.size());
  for (uint32_t at = 0; at < symbols.size(); ++at) nodes_[at].token = {symbols[at], 1};
  for (uint32_t at = 0; at < symbols.size(); ++at) offer_pair(at);

  while (!queue_.empty()) {
    std::ranges::pop_heap(queue_, std::greater());
    const auto rank = static_cast<uint32_t>(queue_.back() >> 32U);
    const auto at = static_cast<uint32_t>(queue_.back());
    queue_.pop_back();

    Node& left = nodes_[at];
    if (left.with_next == nullptr || left.with_next->rank != rank) continue;  // one of the pair has merged since
    Node& right = nodes_[at + left.token.symbols];
    left.token = {left.with_next->merged, left.token.symbols + right.token.symbols};
    right = {};
    offer_pair(at);
    if (at > 0) offer_pair(left.previous);
  }
}

void WordMerger::offer_pair(uint32_t left) {
  Node& node = nodes_[left];
  const size_t right = left + node.token.symbols;
  node.with_next = nullptr;
  if (right == nodes_.size()) return;
  nodes_[right].previous = left;
  node.with_next = table_.find(node.token.id, nodes_[right].token.id);
  if (node.with_next == nullptr) return;
  queue_.push_back(uint64_t{node.with_next->rank} << 32U | left);
  std::ranges::push_heap(queue_, std::greater());
}

}  // namespace troupe::bpe
