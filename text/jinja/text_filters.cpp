#include <algorithm>

#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace troupe::jinja {
namespace {

template <Str (*Change)(const Str&)>
Value of_text(const Value& value, const Args& args) {
  args.bind();
  return Change(to_str(value));
}

// Either the text to indent with or a number of spaces.
Str indentation(const Value& width) {
  return width.is<Str>() ? width.str() : pad(Str(), width.integer(), Str(" "), Side::left);
}

Value as_json(const Value& value, const Args& args) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      args.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (indent.is_set()) style.indent = indentation(indent);
  const List pair = separators.is_set() ? separators.items() : List::of({Str(indent.is_set() ? "," : ", "), Str(": ")});
  if (pair.size() != 2) fail("expected two separators");
  style.item_separator = pair[0].str();
  style.key_separator = pair[1].str();
  return to_json(value, style);
}

Value indented(const Value& value, const Args& args) {
  const auto [width, first, blank] = args.bind("width", "first", "blank");
  const Str prefix = indentation(width.or_else(4));
  const List lines = split_lines(value.str() + Str("\n"), false);
  StrBuilder out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.add("\n", value.from_request());
    if (i == 0 ? first.truthy() : blank.truthy() || lines[i].truthy()) out.add(prefix);
    out.add(lines[i].str());
  }
  return out.finish();
}

Value replace_filter(const Value& value, const Args& args) {
  const auto [old_text, new_text, limit] = args.bind("old", "new", "count");
  if (new_text.is_absent()) new_text.require_defined();
  return replace(to_str(value), to_str(old_text), to_str(new_text), limit.integer_or(-1));
}

Value format_filter(const Value& value, const Args& args) {
  if (args.named.empty()) {
    List tuple(List::Type::tuple);
    for (const Value& argument : args.positional) tuple.push_back(argument);
    return format_percent(to_str(value), tuple);
  }
  if (!args.positional.empty()) fail("format takes positional or named arguments, not both");
  return format_percent(to_str(value), find_global("dict")({}, args));
}

Value shortened(const Value& value, const Args& args) {
  const auto [limit, kill_words, ending, leeway] = args.bind("length", "killwords", "end", "leeway");
  const Str end = ending.str_or("...");
  const int64_t length = limit.integer_or(255);
  if (std::cmp_less(length, end.length())) fail("the length is shorter than the ending");
  if (static_cast<int64_t>(value.length()) - length <= leeway.integer_or(5)) return value;
  const Str head = value.str().between(0, value.str().offset_of(length - end.length()));
  return (kill_words.truthy() ? head : split_from_right(head, Str(" "), 1)[0].str()) + end;
}

// Unlike str.title, only white space, hyphens and opening brackets start a word.
Str title_filter(const Str& text) {
  return change_case(text, [](char32_t previous, char32_t) {
    const bool opens = std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos;
    return previous == 0 || opens || is_space(previous) ? Case::upper : Case::lower;
  });
}

size_t count_words(const Value& value) {
  const auto blank_out = [](Char character) -> std::string {
    return is_letter_or_number(character.code) || character.code == '_' ? "" : " ";
  };
  return split(rewritten(to_str(value), blank_out), None{}, -1).size();
}

Str percent_encoded(const Value& value, bool in_query) {
  const Str text = to_str(value);
  return rewritten(text, [&](Char character) -> std::string {
    const std::u32string_view plain = in_query ? U"_.-~" : U"_.-~/";
    if (character.code < 0x80 && is_letter_or_number(character.code)) return "";
    if (plain.find(character.code) != std::u32string_view::npos) return "";
    if (in_query && character.code == ' ') return "+";
    std::string escapes;
    for (const unsigned char byte : text.between(character.begin, character.end).view()) {
      escapes += {'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 0xF]};
    }
    return escapes;
  });
}

Str url_encoded(const Value& value) {
  if (!value.is<List>() && !value.is<const Dict*>()) return percent_encoded(value, false);
  List fields;
  for (const Value& item : value.is<List>() ? value.items() : value.mapping().view(List::Type::dict_items)) {
    const List pair = item.items();
    if (pair.size() != 2) fail("expected pairs of a key and a value");
    fields.push_back(percent_encoded(pair[0], true) + Str("=") + percent_encoded(pair[1], true));
  }
  return join(fields, Str("&"));
}

Value xml_attributes(const Value& value, const Args& args) {
  bool spaced = args.only("autospace").or_else(true).truthy();
  StrBuilder out;
  for (const auto& [key, item] : value.mapping().entries()) {
    Run::step();
    if (item.is<None>() || item.is<Undefined>()) continue;
    if (key.str().view().find_first_of(" \t\n\r\f\v/>=") != std::string_view::npos) {
      fail("'", key.str().view(), "' cannot name an attribute");
    }
    if (std::exchange(spaced, true)) out.add(" ");
    out.add(escape_html(key.str()));
    out.add("=\"");
    out.add(escape_html(to_str(item)));
    out.add("\"");
  }
  return out.finish();
}

Value trimmed(const Value& value, const Args& args) {
  return strip(to_str(value), args.only("chars"), Side::both);
}

Value centered(const Value& value, const Args& args) {
  return center(to_str(value), args.only("width").integer_or(80), Str(" "));
}

Str trusted(const Str& text) {
  return text.as_markup();
}

Str escaped_again(const Str& text) {
  return escape_html(text.as_markup(false));
}

constexpr auto text_filters = std::to_array<NamedBuiltin>({
    {"tojson", as_json},
    {"string", without_arguments<to_str>},
    {"trim", trimmed},
    {"lower", of_text<to_lower>},
    {"upper", of_text<to_upper>},
    {"capitalize", of_text<capitalize>},
    {"title", of_text<title_filter>},
    {"replace", replace_filter},
    {"indent", indented},
    {"center", centered},
    {"format", format_filter},
    {"truncate", shortened},
    {"wordcount", without_arguments<count_words>},
    {"urlencode", without_arguments<url_encoded>},
    {"xmlattr", xml_attributes},
    {"safe", of_text<trusted>},
    {"escape", of_text<escape_html>},
    {"e", of_text<escape_html>},
    {"forceescape", of_text<escaped_again>},
});

}  // namespace

Builtin find_text_filter(std::string_view name) {
  return find_in(text_filters, name);
}

}  // namespace troupe::jinja
