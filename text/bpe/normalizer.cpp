#include "text/bpe/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

#include "text/bpe/characters.hpp"
#include "text/bpe/rewriter.hpp"

namespace troupe::bpe {
namespace {

// U+FDFA's.
constexpr size_t longest_decomposition = 18;

int combining_class(int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

// Only marks and Hangul vowels and finals move past, or join, what is before them.
bool starts_cluster(int32_t code) {
  const auto category = utf8proc_category(code);
  const bool joins_syllable = (code >= 0x1161 && code <= 0x1175) || (code >= 0x11A8 && code <= 0x11C2);
  return category != UTF8PROC_CATEGORY_MN && category != UTF8PROC_CATEGORY_MC && !joins_syllable;
}

// utf8proc_map does this with a bubble sort, which takes minutes on a long run of marks.
void order_marks(std::span<int32_t> codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    const auto run_end = std::ranges::find(run + 1, codes.end(), 0, combining_class);
    if (!std::ranges::is_sorted(run, run_end, {}, combining_class)) {
      std::ranges::stable_sort(run, run_end, {}, combining_class);
    }
    run = run_end;
  }
}

void normalize_cluster(std::span<int32_t> decomposed, bool compose, std::string& text) {
  order_marks(decomposed);
  if (compose) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    decomposed = decomposed.first(utf8proc_normalize_utf32(decomposed.data(), std::ssize(decomposed), options));
  }
  text.clear();
  for (const int32_t code : decomposed) append_character(text, code);
}

// Decomposes the cluster that starts at `begin`, and returns its end.
size_t read_cluster(std::string_view text, size_t begin, bool compatibility, std::vector<int32_t>& decomposed) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  decomposed.clear();
  size_t end = begin;
  while (end < text.size()) {
    const Character next = character_at(text, end);
    std::array<int32_t, longest_decomposition> codes{};
    const auto count = utf8proc_decompose_char(next.code, codes.data(), codes.size(), options, nullptr);
    if (end > begin && starts_cluster(codes[0])) break;
    decomposed.insert(decomposed.end(), codes.begin(), codes.begin() + count);
    end += next.length;
  }
  return end;
}

Status rewrite(const Normalizer::UnicodeForm& form, std::string_view text, Rewriter& rewriter) {
  const auto is_ascii = [&](size_t at) { return at == text.size() || static_cast<uint8_t>(text[at]) < 0x80; };
  std::vector<int32_t> decomposed;
  std::string normal;
  for (size_t begin = 0; begin < text.size();) {
    if (is_ascii(begin) && is_ascii(begin + 1)) {
      ++begin;
      continue;
    }
    const size_t end = read_cluster(text, begin, form.compatibility, decomposed);
    normalize_cluster(decomposed, form.compose, normal);
    if (normal != text.substr(begin, end - begin)) rewriter.replace({begin, end}, normal);
    begin = end;
  }
  return {};
}

Status rewrite(const Normalizer::Prepend& step, std::string_view text, Rewriter& rewriter) {
  if (!text.empty()) rewriter.replace({0, 0}, step.prefix);
  return {};
}

Status rewrite(const Normalizer::Replace& step, std::string_view text, Rewriter& rewriter) {
  return step.pattern.for_each_match(text, [&](ByteRange match) {
    rewriter.replace(match, step.replacement);
    return Status();
  });
}

}  // namespace

Result<PromptText> Normalizer::normalize(PromptText prompt) const {
  for (const Step& step : steps) {
    Rewriter rewriter(prompt);
    TROUPE_TRY(std::visit([&](const auto& kind) { return rewrite(kind, prompt.text, rewriter); }, step));
    prompt = std::move(rewriter).finish();
  }
  return prompt;
}

}  // namespace troupe::bpe
