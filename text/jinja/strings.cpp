#include "text/jinja/strings.hpp"

#include <cstring>

#include "text/jinja/print.hpp"

namespace troupe::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

template <class Predicate>
size_t skip_forward(std::string_view text, size_t at, Predicate skips) {
  while (at < text.size()) {
    Run::step();
    const Char character = char_at(text, at);
    if (!skips(character)) break;
    at = character.end;
  }
  return at;
}

template <class Predicate>
size_t skip_back(std::string_view text, size_t at, Predicate skips) {
  while (at > 0) {
    Run::step();
    const Char character = char_before(text, at);
    if (!skips(character)) break;
    at = character.begin;
  }
  return at;
}

bool blank(Char character) {
  return is_space(character.code);
}

bool not_blank(Char character) {
  return !is_space(character.code);
}

std::string_view separator_text(const Value& separator) {
  if (separator.str().empty()) fail("the separator is empty");
  return separator.str().view();
}

List split_words(const Str& text, int64_t limit) {
  List words;
  for (size_t at = skip_forward(text.view(), 0, blank); at < text.size();) {
    const bool last = std::cmp_equal(words.size(), limit);
    const size_t end = last ? text.size() : skip_forward(text.view(), at, not_blank);
    words.push_back(text.between(at, end));
    at = skip_forward(text.view(), end, blank);
  }
  return words;
}

List split_words_from_right(const Str& text, int64_t limit) {
  List words;
  for (size_t end = skip_back(text.view(), text.size(), blank); end > 0;) {
    const size_t at = std::cmp_equal(words.size(), limit) ? 0 : skip_back(text.view(), end, not_blank);
    words.push_back(text.between(at, end));
    end = skip_back(text.view(), at, blank);
  }
  return words.reversed();
}

size_t missing_width(const Str& text, int64_t width) {
  return std::cmp_greater(width, text.length()) ? width - text.length() : 0;
}

Str surround(const Str& text, const Str& fill, size_t before, size_t after) {
  if (fill.length() != 1) fail("the filling must be one character");
  StrBuilder out;
  out.add_repeated(fill, before);
  out.add(text);
  out.add_repeated(fill, after);
  return out.finish();
}

}  // namespace

size_t find_text(std::string_view text, std::string_view wanted, size_t begin) {
  if (wanted.size() > text.size() - begin) return npos;
  // Unlike string_view::find, memmem is linear on any input.
  const void* found = memmem(text.data() + begin, text.size() - begin, wanted.data(), wanted.size());
  const size_t at = found == nullptr ? npos : static_cast<const char*>(found) - text.data();
  Run::scan(2 * ((at == npos ? text.size() : at + wanted.size()) - begin));
  return at;
}

size_t find_last_text(std::string_view text, std::string_view wanted) {
  if (wanted.size() > text.size()) return npos;
  if (wanted.empty()) return text.size();
  for (size_t end = text.size() - wanted.size() + 1; end > 0;) {
    const size_t at = text.rfind(wanted[0], end - 1);
    Run::scan(2 * (at == npos ? end : end - at) + wanted.size());
    if (at == npos || text.substr(at).starts_with(wanted)) return at;
    end = at;
  }
  return npos;
}

Str strip(const Str& text, const Value& characters, Side side) {
  const auto strips = [&](Char character) {
    if (!characters.is_set()) return blank(character);
    return find_text(characters.str().view(), text.between(character.begin, character.end).view()) != npos;
  };
  const Str rest = text.between(0, side == Side::left ? text.size() : skip_back(text.view(), text.size(), strips));
  return side == Side::right ? rest : rest.from(skip_forward(rest.view(), 0, strips));
}

List split(const Str& text, const Value& separator, int64_t limit) {
  if (!separator.is_set()) return split_words(text, limit);
  const std::string_view wanted = separator_text(separator);
  List parts;
  size_t begin = 0;
  while (!std::cmp_equal(parts.size(), limit)) {
    const size_t at = find_text(text.view(), wanted, begin);
    if (at == npos) break;
    parts.push_back(text.between(begin, at));
    begin = at + wanted.size();
  }
  parts.push_back(text.from(begin));
  return parts;
}

List split_from_right(const Str& text, const Value& separator, int64_t limit) {
  if (!separator.is_set()) return split_words_from_right(text, limit);
  const std::string_view wanted = separator_text(separator);
  List parts;
  Str rest = text;
  while (!std::cmp_equal(parts.size(), limit)) {
    const size_t at = find_last_text(rest.view(), wanted);
    if (at == npos) break;
    parts.push_back(rest.from(at + wanted.size()));
    rest = rest.between(0, at);
  }
  parts.push_back(rest);
  return parts.reversed();
}

List split_lines(const Str& text, bool keep_ends) {
  List lines;
  for (size_t at = 0; at < text.size();) {
    const size_t end = skip_forward(text.view(), at, [](Char character) { return !is_line_break(character.code); });
    size_t next = end < text.size() ? char_at(text.view(), end).end : end;
    if (text.view().substr(end).starts_with("\r\n")) ++next;
    lines.push_back(text.between(at, keep_ends ? next : end));
    at = next;
  }
  return lines;
}

Str replace(const Str& text, const Str& old_text, const Str& new_text, int64_t limit) {
  StrBuilder out;
  size_t copied = 0;
  int64_t count = 0;
  for (size_t at = 0; count != limit && at <= text.size(); ++count) {
    at = find_text(text.view(), old_text.view(), at);
    if (at == npos) break;
    out.add(text.between(copied, at));
    out.add(new_text);
    copied = at += old_text.size();
    if (old_text.empty()) at = at < text.size() ? char_at(text.view(), at).end : at + 1;
  }
  if (count == 0) return text;
  out.add(text.from(copied));
  return out.finish();
}

Str join(const List& items, const Str& separator) {
  StrBuilder out;
  bool first = true;
  for (const Value& item : items) {
    if (!std::exchange(first, false)) out.add(separator);
    print(out, item);
  }
  return out.finish();
}

Str pad(const Str& text, int64_t width, const Str& fill, Side side) {
  const size_t missing = missing_width(text, width);
  if (side == Side::both) return surround(text, fill, missing / 2, missing - missing / 2);
  return side == Side::left ? surround(text, fill, missing, 0) : surround(text, fill, 0, missing);
}

Str center(const Str& text, int64_t width, const Str& fill) {
  const size_t missing = missing_width(text, width);
  const size_t before = missing / 2 + (missing & static_cast<size_t>(width) & 1);
  return surround(text, fill, before, missing - before);
}

Str change_case(const Str& text, Case (*choose)(char32_t previous, char32_t current)) {
  char32_t previous = 0;
  return rewritten(text, [&](Char character) {
    const Case wanted = choose(std::exchange(previous, character.code), character.code);
    return in_case(text.view(), character, wanted);
  });
}

Str to_lower(const Str& text) {
  return change_case(text, [](char32_t, char32_t) { return Case::lower; });
}

Str to_upper(const Str& text) {
  return change_case(text, [](char32_t, char32_t) { return Case::upper; });
}

Str capitalize(const Str& text) {
  return rewritten(text, [&](Char character) {
    return in_case(text.view(), character, character.begin == 0 ? Case::title : Case::lower);
  });
}

Str escape_html(const Str& text) {
  if (text.is_markup()) return text;
  const auto entity = [](Char character) -> std::string {
    static constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    const size_t which = std::u32string_view(U"&<>\"'").find(character.code);
    return which == npos ? "" : entities[which];
  };
  return rewritten(text, entity).as_markup();
}

}  // namespace troupe::jinja
