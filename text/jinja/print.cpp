#include "text/jinja/print.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"

namespace troupe::jinja {
namespace {

std::string hex_escape(std::string_view prefix, char32_t code, int digits) {
  std::string escape(prefix);
  while (digits-- > 0) escape += "0123456789abcdef"[(code >> (4 * digits)) & 0xF];
  return escape;
}

// The escapes that Python and JSON share, or nothing.
std::string short_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  if (std::isinf(number)) return number < 0 ? "-inf" : "inf";
  const double magnitude = std::abs(number);
  const bool fixed = magnitude == 0 || (magnitude >= 1e-4 && magnitude < 1e16);
  std::array<char, 48> digits{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string scalar_text(const Value& value) {
  if (const auto* truth = value.get<bool>()) return *truth ? "True" : "False";
  if (const auto* integer = value.get<int64_t>()) return std::to_string(*integer);
  if (const auto* huge = value.get<HugeInteger>()) return std::to_string(huge->value);
  if (const auto* number = value.get<double>()) return float_text(*number);
  std::string name(value.type_name());
  return value.is<Object*>() ? '<' + name + '>' : name;
}

void add_repr(StrBuilder& out, const Value& value);

void add_string_repr(StrBuilder& out, const Str& text) {
  const auto has = [&](char byte) { return text.view().find(byte) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out.add(quote, text.any_from_request());
  add_rewritten(out, text, [&](Char character) {
    std::string escape = short_escape(character.code, quote[0]);
    if (!escape.empty() || is_printable(character.code)) return escape;
    if (character.code < 0x100) return hex_escape("\\x", character.code, 2);
    return character.code < 0x10000 ? hex_escape("\\u", character.code, 4) : hex_escape("\\U", character.code, 8);
  });
  out.add(quote, text.any_from_request());
}

void add_list_repr(StrBuilder& out, const Value& value) {
  const List list = value.items();
  const bool marked = value.from_request();
  const bool tuple = list.type() == List::Type::tuple || list.type() == List::Type::group;
  const bool named = list.type() > List::Type::group;
  if (named) out.add(std::string(value.type_name()) + '(', marked);
  out.add(tuple ? "(" : "[", marked);
  for (size_t i = 0; i < list.size(); ++i) {
    if (i > 0) out.add(", ", marked);
    add_repr(out, list[i]);
  }
  if (tuple && list.size() == 1) out.add(",", marked);
  out.add(tuple ? ")" : "]", marked);
  if (named) out.add(")", marked);
}

void add_dict_repr(StrBuilder& out, const Dict& dict, bool marked) {
  out.add("{", marked);
  std::string_view separator;
  for (const auto& [key, value] : dict.entries()) {
    out.add(std::exchange(separator, ", "), marked);
    add_repr(out, key);
    out.add(": ", marked);
    add_repr(out, value);
  }
  out.add("}", marked);
}

void add_repr(StrBuilder& out, const Value& value) {
  const Run::Nesting nesting;
  if (value.is<Str>()) {
    add_string_repr(out, value.str());
  } else if (value.is<List>()) {
    add_list_repr(out, value);
  } else if (value.is<const Dict*>()) {
    add_dict_repr(out, value.mapping(), value.from_request());
  } else {
    out.add(scalar_text(value), value.from_request());
  }
}

class JsonWriter {
 public:
  JsonWriter(StrBuilder& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    const Run::Nesting nesting;
    if (value.is<Str>()) {
      write_string(value.str());
    } else if (value.is<const Dict*>()) {
      write_object(value);
    } else if (value.is<List>() && value.items().type() <= List::Type::group) {
      const List items = value.items();
      write_members("[]", items.size(), value.from_request(), [&](size_t i) { write(items[i]); });
    } else {
      out_.add(literal(value), value.from_request());
    }
  }

 private:
  static std::string literal(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.fail_as_not("something that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return scalar_text(value);
  }

  std::string escape(char32_t code) const {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    std::string text = short_escape(code, '"');
    if (!text.empty() || (code >= ' ' && (code < 0x7F || !style_.ensure_ascii))) return text;
    if (code < 0x10000) return hex_escape("\\u", code, 4);
    return hex_escape("\\u", 0xD800 + ((code - 0x10000) >> 10), 4) + hex_escape("\\u", 0xDC00 + (code & 0x3FF), 4);
  }

  void write_string(const Str& text) {
    out_.add("\"", text.any_from_request());
    add_rewritten(out_, text, [&](Char character) { return escape(character.code); });
    out_.add("\"", text.any_from_request());
  }

  void write_object(const Value& value) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : value.mapping().entries()) entries.push_back(&entry);
    if (style_.sort_keys) std::ranges::stable_sort(entries, less, &Dict::Entry::key);
    write_members("{}", entries.size(), value.from_request(), [&](size_t i) {
      const Value& key = entries[i]->key;
      write_string(key.is<Str>() ? key.str() : Str(literal(key), key.from_request()));
      write_layout(style_.key_separator, value.from_request());
      write(entries[i]->value);
    });
  }

  void write_members(std::string_view brackets, size_t count, bool marked, const auto& write_member) {
    out_.add(brackets.substr(0, 1), marked);
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) write_layout(style_.item_separator, marked);
      break_line(marked);
      write_member(i);
    }
    --level_;
    if (count > 0) break_line(marked);
    out_.add(brackets.substr(1), marked);
  }

  void break_line(bool marked) {
    if (!style_.indent) return;
    out_.add("\n", marked);
    for (int i = 0; i < level_; ++i) write_layout(*style_.indent, marked);
  }

  void write_layout(const Str& text, bool marked) { out_.add(text.view(), marked || text.any_from_request()); }

  StrBuilder& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

void print(StrBuilder& out, const Value& value) {
  if (value.is<Str>()) {
    out.add(value.str());
  } else if (!value.is<Undefined>()) {
    add_repr(out, value);
  }
}

Str to_str(const Value& value) {
  if (value.is<Str>()) return value.str();
  return value.is<Undefined>() ? Str() : repr(value);
}

Str repr(const Value& value) {
  StrBuilder out;
  add_repr(out, value);
  return out.finish();
}

Str to_json(const Value& value, const JsonStyle& style) {
  StrBuilder out;
  JsonWriter(out, style).write(value);
  return out.finish();
}

}  // namespace troupe::jinja
