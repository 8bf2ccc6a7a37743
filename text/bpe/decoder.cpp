#include "text/bpe/decoder.hpp"

#include <charconv>
#include <optional>

#include "text/bpe/byte_alphabet.hpp"
#include "text/utf8_stream.hpp"

namespace troupe::bpe {
namespace {

std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// Hugging Face gives up on a whole run of fallback bytes when any part of it is invalid.
void flush_fallback_run(std::string& run, std::string& text) {
  if (!is_valid_utf8(run)) run.assign(run.size(), '\xFF');
  text += run;
  run.clear();
}

}  // namespace

Decoder::Token Decoder::read(std::string_view spelling) const {
  if (rules_.byte_alphabet) return {from_byte_alphabet(spelling).value_or(std::string(spelling))};
  if (const auto byte = rules_.byte_fallback ? fallback_byte(spelling) : std::nullopt) return {{*byte}, true};
  std::string text(spelling);
  const std::string& mark = rules_.space_mark;
  if (!mark.empty()) {
    for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at + 1)) {
      text.replace(at, mark.size(), 1, ' ');
    }
  }
  return {text};
}

void Decoder::add_token(std::string_view spelling, TokenId id) {
  if (id >= size()) tokens_.resize(id + 1);
  tokens_[id] = read(spelling);
}

std::string_view Decoder::bytes(TokenId id) const {
  if (id < 0 || id >= size()) return {};
  return tokens_[id].bytes;
}

std::string Decoder::decode(std::span<const TokenId> ids) const {
  std::string text;
  std::string fallback_run;
  bool first = true;
  for (const TokenId id : ids) {
    if (bytes(id).empty()) continue;
    if (tokens_[id].is_fallback_byte) {
      fallback_run += bytes(id);
    } else {
      flush_fallback_run(fallback_run, text);
      text += bytes(id);
    }
    if (first && rules_.leading_space == LeadingSpace::dropped_from_first_token) std::erase(text, ' ');
    first = false;
  }
  flush_fallback_run(fallback_run, text);
  if (rules_.leading_space == LeadingSpace::one_dropped && text.starts_with(' ')) text.erase(0, 1);
  return to_valid_utf8(text);
}

}  // namespace troupe::bpe
