#include "text/bpe/added_tokens.hpp"

#include <utf8proc.h>

#include "text/bpe/characters.hpp"

namespace troupe::bpe {
namespace {

bool is_space(int32_t code) {
  const auto category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Letters, marks, digits, connectors and the two joiners.
bool is_word_character(int32_t code) {
  const auto category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         code == 0x200C || code == 0x200D;
}

bool touches_word(std::string_view text, ByteRange range) {
  return (range.begin > 0 && is_word_character(character_before(text, range.begin).code)) ||
         (range.end < text.size() && is_word_character(character_at(text, range.end).code));
}

ByteRange with_stripped_space(const AddedToken& token, std::string_view text, ByteRange range, size_t earliest) {
  while (token.strips_left && range.begin > earliest) {
    const Character before = character_before(text, range.begin);
    if (!is_space(before.code)) break;
    range.begin -= before.length;
  }
  while (token.strips_right && range.end < text.size()) {
    const Character after = character_at(text, range.end);
    if (!is_space(after.code)) break;
    range.end += after.length;
  }
  return range;
}

}  // namespace

void AddedTokenFinder::add(AddedToken token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  size_t node = 0;
  for (const char byte : token.content) {
    if (trie_[node].labels.find(byte) == std::string::npos) {
      trie_[node].labels += byte;
      trie_[node].children.push_back(static_cast<uint32_t>(trie_.size()));
      trie_.emplace_back();
    }
    node = trie_[node].children[trie_[node].labels.find(byte)];
  }
  trie_[node].token = std::move(token);
}

const AddedToken* AddedTokenFinder::longest_at(PromptView prompt, size_t begin) const {
  const AddedToken* longest = nullptr;
  const Node* node = trie_.data();
  for (size_t at = begin; at < prompt.text.size(); ++at) {
    const size_t child = std::string_view(node->labels).find(prompt.text[at]);
    if (child == std::string_view::npos) break;
    node = &trie_[node->children[child]];
    if (node->token && (!node->token->template_only || prompt.next_request_byte(begin) > at)) longest = &*node->token;
  }
  return longest;
}

std::optional<AddedTokenFinder::Match> AddedTokenFinder::find(PromptView prompt, size_t from) const {
  if (first_bytes_.none()) return std::nullopt;
  for (size_t at = from; at < prompt.text.size();) {
    const AddedToken* token = first_bytes_[static_cast<uint8_t>(prompt.text[at])] ? longest_at(prompt, at) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const ByteRange range{at, at + token->content.size()};
    if (!token->single_word || !touches_word(prompt.text, range)) {
      return Match{token->id, with_stripped_space(*token, prompt.text, range, from)};
    }
    at = range.end;
  }
  return std::nullopt;
}

}  // namespace troupe::bpe
