#include "text/utf8_stream.hpp"

#include <cstdint>

namespace troupe {
namespace {

constexpr std::string_view replacement = "\xEF\xBF\xBD";

struct Sequence {
  enum class Kind : uint8_t { whole, unfinished, invalid };
  Kind kind;
  size_t length;
};

// The first sequence of `bytes`, by table 3-7 of the Unicode standard.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Sequence::Kind::whole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::Kind::invalid, 1};

  const size_t length = 2 + static_cast<size_t>(lead >= 0xE0) + static_cast<size_t>(lead >= 0xF0);
  uint8_t lowest = 0x80;
  uint8_t highest = 0xBF;
  if (lead == 0xE0) lowest = 0xA0;   // overlong
  if (lead == 0xF0) lowest = 0x90;   // overlong
  if (lead == 0xED) highest = 0x9F;  // surrogates
  if (lead == 0xF4) highest = 0x8F;  // past U+10FFFF
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Sequence::Kind::unfinished, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < lowest || byte > highest) return {Sequence::Kind::invalid, i};
    lowest = 0x80;
    highest = 0xBF;
  }
  return {Sequence::Kind::whole, length};
}

size_t valid_prefix_length(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const Sequence next = first_sequence(bytes.substr(length));
    if (next.kind != Sequence::Kind::whole) break;
    length += next.length;
  }
  return length;
}

}  // namespace

std::string Utf8Stream::push(std::string_view bytes) {
  unfinished_ += bytes;
  std::string_view rest = unfinished_;
  std::string text;
  while (true) {
    const size_t valid = valid_prefix_length(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const Sequence next = first_sequence(rest);
    if (next.kind == Sequence::Kind::unfinished) break;
    text += replacement;
    rest.remove_prefix(next.length);
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() {
  if (unfinished_.empty()) return {};
  unfinished_.clear();
  return std::string(replacement);
}

std::string to_valid_utf8(std::string_view bytes) {
  Utf8Stream stream;
  std::string text = stream.push(bytes);
  text += stream.finish();
  return text;
}

bool is_valid_utf8(std::string_view bytes) {
  return valid_prefix_length(bytes) == bytes.size();
}

}  // namespace troupe
