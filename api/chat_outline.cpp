#include "api/chat_outline.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/json_members.hpp"
#include "text/tokenizer.hpp"

namespace troupe {
namespace {

constexpr size_t nowhere = SIZE_MAX;

// A text's first characters, such that they are the same once it is trimmed, quoted as JSON or cut at a tag.
std::string opening_of(std::string_view text) {
  constexpr size_t most_bytes = 15;
  std::string opening;
  bool escaped = false;
  for (const char byte : text) {
    if (opening.size() == most_bytes || (byte == '<' && !opening.empty())) break;
    if (std::exchange(escaped, byte == '\\') || escaped) continue;
    if (static_cast<unsigned char>(byte) > ' ' && byte != '"') opening += byte;
  }
  return opening;
}

// The texts that a template may begin a message with.
std::vector<std::string_view> leading_texts(const Json& message) {
  const std::string_view content = text_of(message, "content");
  std::vector texts{content, text_of(message, "reasoning_content"), text_of(message, "thinking")};
  if (text_of(message, "role") != "assistant") return texts;
  // Templates take a reply apart at the tags around its reasoning.
  constexpr std::string_view tag_end = "think>";
  if (const size_t first = content.find(tag_end); first != std::string_view::npos) {
    texts.push_back(content.substr(first + tag_end.size()));
    texts.push_back(content.substr(content.rfind(tag_end) + tag_end.size()));
  }
  if (message.contains("tool_calls")) texts.push_back(text_of(message["tool_calls"][0]["function"], "name"));
  return texts;
}

// A piece is one of the prompt's ranges of request text.
class PieceIndex {
 public:
  explicit PieceIndex(const PromptText& prompt) {
    for (const auto [begin, end] : prompt.from_request) {
      pieces_.emplace_back(opening_of(std::string_view(prompt.text).substr(begin, end - begin)), pieces_.size());
    }
    std::ranges::sort(pieces_);
  }

  // The first piece from `from` on that could begin the message.
  size_t find(const Json& message, size_t from) const {
    size_t first = nowhere;
    for (const std::string_view text : leading_texts(message)) {
      const std::pair wanted(opening_of(text), from);
      if (wanted.first.empty()) continue;
      const auto found = std::ranges::lower_bound(pieces_, wanted);
      if (found != pieces_.end() && found->first == wanted.first) first = std::min(first, found->second);
    }
    return first;
  }

 private:
  std::vector<std::pair<std::string, size_t>> pieces_;
};

std::vector<size_t> first_pieces(const Json& messages, const PromptText& prompt) {
  const PieceIndex pieces(prompt);
  std::vector<size_t> firsts(messages.size(), nowhere);
  size_t from = 0;
  for (size_t index = 0; index < messages.size(); ++index) {
    const size_t piece = pieces.find(messages[index], from);
    if (piece == nowhere) continue;
    // Some templates move the system prompt to the last turn. Following it there would skip all the others.
    const bool moved = index + 1 < messages.size() && pieces.find(messages[index + 1], from) < piece &&
                       pieces.find(messages[index + 1], piece + 1) == nowhere;
    if (moved) continue;
    firsts[index] = piece;
    from = piece + 1;
  }
  return firsts;
}

// Where the template itself spells `text`, from `from` on.
size_t find_in_template_text(const PromptText& prompt, std::string_view text, size_t from) {
  for (size_t at = prompt.text.find(text, from); at != std::string::npos;) {
    const auto piece = std::ranges::upper_bound(prompt.from_request, at, {}, &ByteRange::end);
    if (piece == prompt.from_request.end() || piece->begin >= at + text.size()) return at;
    at = prompt.text.find(text, std::max(at + 1, piece->begin <= at ? piece->end : 0));
  }
  return prompt.text.size();
}

// Rising. A normaliser changes lengths, so each control token, whose place is known, sets the count right again.
std::vector<size_t> token_offsets(const PromptText& prompt, std::span<const TokenId> tokens,
                                  const Tokenizer& tokenizer) {
  std::vector<size_t> offsets;
  offsets.reserve(tokens.size());
  size_t at = 0;
  size_t after_control = 0;
  for (const TokenId token : tokens) {
    const std::string_view bytes = tokenizer.token_bytes(token);
    if (tokenizer.is_control(token)) {
      at = find_in_template_text(prompt, bytes, after_control);
      after_control = at + bytes.size();
    }
    offsets.push_back(at);
    at += bytes.size();
  }
  for (size_t index = offsets.size(); index > 1; --index) {
    offsets[index - 2] = std::min(offsets[index - 2], offsets[index - 1]);
  }
  return offsets;
}

void hash_opening(const Json& messages, ChatOutline& outline) {
  for (const Json& message : messages) {
    const size_t hash = std::hash<std::string_view>()(text_of(message, "content"));
    if (text_of(message, "role") == "user") {
      outline.question_hash = hash;
      return;
    }
    outline.instructions_hash = 31 * outline.instructions_hash + hash;
  }
}

}  // namespace

ChatOutline outline_chat(const Json& messages, const PromptText& prompt, std::span<const TokenId> tokens,
                         const Tokenizer& tokenizer) {
  ChatOutline outline;
  hash_opening(messages, outline);
  for (const Json& message : messages) outline.messages.push_back({std::string(text_of(message, "role"))});
  const std::vector<size_t> firsts = first_pieces(messages, prompt);
  const std::vector<size_t> offsets = token_offsets(prompt, tokens, tokenizer);
  const auto tokens_before = [&](size_t byte) -> size_t {
    return std::ranges::lower_bound(offsets, byte) - offsets.begin();
  };

  // Going backwards, these are where the next message's text starts.
  size_t next_piece = prompt.from_request.size();
  size_t next_token = tokens.size();
  for (size_t index = messages.size(); index-- > 0;) {
    size_t& end = outline.messages[index].end;
    end = next_token;
    if (firsts[index] == nowhere) continue;
    // What closes a message is part of it, for that is the token that differs when its text is cut short.
    const size_t after_text = std::min(tokens_before(prompt.from_request[next_piece - 1].end), next_token);
    size_t closer = after_text;
    while (closer < next_token && !tokenizer.is_control(tokens[closer])) ++closer;
    end = std::min((closer < next_token ? closer : after_text) + 1, next_token);
    next_piece = firsts[index];
    next_token = std::max<size_t>(tokens_before(prompt.from_request[next_piece].begin + 1), 1) - 1;
    if (index == 0) outline.begin = next_token;
  }
  // The header of the reply counts with the message that it answers.
  outline.messages.back().end = tokens.size();
  return outline;
}

}  // namespace troupe
