#include "text/bpe/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/units.hpp"
#include "text/bpe/characters.hpp"

namespace troupe::bpe {
namespace {

std::string describe(int pcre2_error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(pcre2_error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// A character, or an escape with its braces.
std::string_view first_item(std::string_view source) {
  if (source[0] != '\\') return source.substr(0, 1);
  const bool braced = source.starts_with("\\p{") || source.starts_with("\\P{") || source.starts_with("\\x{");
  return source.substr(0, braced ? std::min(source.find('}'), source.size()) + 1 : 2);
}

std::string translate_item(std::string_view item) {
  // PCRE2's own \s takes U+180E too.
  if (item == "\\s") return "\\p{White_Space}";
  if (item == "\\S") return "\\P{White_Space}";
  // To PCRE2 a bare script name means its extensions too. Categories have shorter names.
  const bool is_property = item.starts_with("\\p{") || item.starts_with("\\P{");
  if (is_property && item.size() > std::string_view("\\p{Lu}").size()) {
    return concat(item.substr(0, 3), "sc:", item.substr(3));
  }
  return std::string(item);
}

std::optional<std::string_view> misread_construct(std::string_view rest, bool in_class) {
  static const std::vector<std::string_view> anywhere = {"\\w", "\\W", "\\b", "\\B", "\\h", "\\H", "\\v"};
  static const std::vector<std::string_view> inside_class = {"[", "&&"};
  static const std::vector<std::string_view> outside_class = {"}+", "{,", "(?m"};
  for (const auto* constructs : {&anywhere, in_class ? &inside_class : &outside_class}) {
    for (const std::string_view construct : *constructs) {
      if (rest.starts_with(construct)) return construct;
    }
  }
  return std::nullopt;
}

Result<std::string> translate(std::string_view source) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = source; !rest.empty();) {
    if (const auto construct = misread_construct(rest, in_class)) {
      return unsupported("'", *construct, "' is not supported in the pattern ", source);
    }
    const std::string_view item = first_item(rest);
    if (item == "[" || item == "]") in_class = item == "[";
    translated += translate_item(item);
    rest.remove_prefix(item.size());
  }
  return translated;
}

// What one thread needs in order to match.
struct Matcher {
  Matcher() {
    // The default limit fails on a run of some millions of spaces, which these patterns pass over in linear time.
    pcre2_set_match_limit(context.get(), UINT32_MAX);
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
  }

  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 * KiB, 64 * MiB, nullptr), pcre2_jit_stack_free};
};

}  // namespace

Result<Pattern> Pattern::literal(std::string text) {
  if (text.empty()) return unsupported("an empty pattern is not supported");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Result<Pattern> Pattern::regex(std::string_view source) {
  const std::string translated = TROUPE_TRY(translate(source));
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) return unsupported(describe(error), " in the pattern ", source);
  // Where the system forbids generated code, pcre2_match interprets.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Pattern pattern;
  pattern.regex_.reset(code, pcre2_code_free);
  return pattern;
}

Result<std::optional<ByteRange>> Pattern::find(std::string_view text, size_t from) const {
  if (!regex_) {
    const size_t begin = text.find(literal_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return ByteRange{begin, begin + literal_.size()};
  }
  thread_local const Matcher matcher;
  // The UTF check would read the rest of the text on every match.
  const int outcome = pcre2_match(regex_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                  PCRE2_NO_UTF_CHECK, matcher.data.get(), matcher.context.get());
  if (outcome == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (outcome < 0) return bad_input("the tokenizer's pattern cannot split this text: ", describe(outcome));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(matcher.data.get());
  return ByteRange{bounds[0], bounds[1]};
}

Status Pattern::for_each_match(std::string_view text, const std::function<Status(ByteRange)>& visit) const {
  if (text.empty()) return {};
  size_t last_end = SIZE_MAX;
  for (size_t from = 0;;) {
    const std::optional<ByteRange> match = TROUPE_TRY(find(text, from));
    if (!match) return {};
    if (match->end != last_end) {
      TROUPE_TRY(visit(*match));
      from = last_end = match->end;
    } else {  // an empty match where the last one ended does not count
      from += character_at(text, from).length;
    }
    if (last_end == text.size()) return {};
  }
}

}  // namespace troupe::bpe
