#include "text/jinja/format.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/access.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace troupe::jinja {
namespace {

constexpr int64_t max_precision = 1000;

struct Spec {
  std::optional<Str> fill;
  char align = 0;
  char sign = 0;
  bool prefixed = false;
  bool zeros = false;
  int64_t width = 0;
  char grouping = 0;
  int64_t precision = -1;
  char type = 0;
};

bool is_one_of(char wanted, std::string_view choices) {
  return choices.find(wanted) != std::string_view::npos;
}

class Reader {
 public:
  explicit Reader(const Str& text) : rest_(text) {}

  const Str& rest() const { return rest_; }
  bool done() const { return rest_.empty(); }

  Str take(size_t bytes) {
    Run::scan(4 * bytes);
    const Str head = rest_.between(0, bytes);
    rest_ = rest_.from(bytes);
    return head;
  }
  // The next character if it is one of these, or else 0.
  char take_one_of(std::string_view choices) {
    return !done() && is_one_of(rest_.view()[0], choices) ? take(1).view()[0] : '\0';
  }
  Str take_until(std::string_view stops) { return take(std::min(rest_.view().find_first_of(stops), rest_.size())); }
  int64_t take_number() {
    int64_t number = 0;
    while (const char digit = take_one_of("0123456789")) {
      number = 10 * number + (digit - '0');
      if (number > INT32_MAX) fail("a number in a format is too large");
    }
    return number;
  }
  void expect(std::string_view closer) {
    if (take_one_of(closer) == 0) fail("a format lacks its '", closer, "'");
  }

 private:
  Str rest_;
};

std::string float_digits(double magnitude, const Spec& spec) {
  const int precision = spec.precision < 0 ? 6 : static_cast<int>(spec.precision);
  Run::step(10 + precision);
  auto format = is_one_of(spec.type, "fF%") ? std::chars_format::fixed : std::chars_format::general;
  if (is_one_of(spec.type, "eE")) format = std::chars_format::scientific;
  std::array<char, max_precision + 320> buffer{};
  const double scaled = spec.type == '%' ? magnitude * 100 : magnitude;
  std::string digits(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), scaled, format, precision).ptr);
  if (spec.type == '%') digits += '%';
  if (spec.type == 0 && digits.find_first_of(".en") == std::string::npos) digits += ".0";
  return digits;
}

std::string number_digits(const Value& value, const Spec& spec) {
  if (spec.precision > max_precision) fail("a format's precision is too large");
  if (is_one_of(spec.type, "eEfFgG%") || (spec.type == 0 && spec.precision >= 0)) {
    return float_digits(std::abs(value.number()), spec);
  }
  if (spec.type == 0 && !value.is_integer()) {
    return std::string(to_str(value.is<double>() ? Value(std::abs(value.number())) : value).view());
  }
  const auto bits = static_cast<uint64_t>(value.integer());
  static constexpr std::array bases{10, 2, 8, 16, 16};
  const int base = bases[std::string_view("boxX").find(spec.type) + 1];
  std::array<char, 64> buffer{};
  std::string digits(buffer.data(),
                     std::to_chars(buffer.begin(), buffer.end(), value.integer() < 0 ? -bits : bits, base).ptr);
  if (std::cmp_greater(spec.precision, digits.size()))
    return std::string(pad(Str(digits), spec.precision, Str("0"), Side::left).view());
  return digits;
}

Str aligned(const Str& text, int64_t width, const Spec& spec, char usual) {
  const char align = spec.align != 0 ? spec.align : usual;
  Side side = align == '<' ? Side::right : Side::left;
  if (align == '^') side = Side::both;
  return pad(text, width, spec.fill ? *spec.fill : Str(spec.zeros ? "0" : " "), side);
}

Str format_number(const Value& value, const Spec& spec, bool marked) {
  std::string digits = number_digits(value, spec);
  if (spec.grouping != 0) {
    for (size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3;) {
      digits.insert(at -= 3, 1, spec.grouping);
    }
  }
  std::string prefix = std::signbit(value.number()) ? "-" : "";
  if (prefix.empty() && is_one_of(spec.sign, "+ ")) prefix += spec.sign;
  if (spec.prefixed && is_one_of(spec.type, "boxX")) prefix += {'0', spec.type};
  const Str body = is_one_of(spec.type, "XEFG") ? to_upper(Str(digits, marked)) : Str(digits, marked);
  if (spec.align == '=' || (spec.zeros && spec.align == 0)) {
    return Str(prefix, marked) + aligned(body, spec.width - std::ssize(prefix), spec, '>');
  }
  return aligned(Str(prefix, marked) + body, spec.width, spec, '>');
}

Str format_value(const Value& value, const Spec& spec, bool pattern_from_request) {
  const bool marked = pattern_from_request || value.from_request();
  if (spec.type == 'c') {
    // A number can spell any character, and may have been counted from the request.
    return aligned(value.is<Str>() ? value.str() : Str(encode(value.integer()), true), spec.width, spec, '>');
  }
  if (spec.type != 's' && (spec.type != 0 || value.is_number())) return format_number(value, spec, marked);
  const Str text = to_str(value);
  return aligned(spec.precision < 0 ? text : text.between(0, text.offset_of(spec.precision)), spec.width, spec, '<');
}

Spec read_percent_spec(Reader& reader) {
  Spec spec;
  while (const char flag = reader.take_one_of("-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    spec.prefixed |= flag == '#';
    spec.zeros |= flag == '0';
  }
  spec.width = reader.take_number();
  if (reader.take_one_of(".") != 0) spec.precision = reader.take_number();
  spec.type = reader.take_one_of("srcdiuoxXeEfFgG");
  if (spec.type == 0) fail("a '%' format is not understood");
  if (spec.align != 0 || is_one_of(spec.type, "src")) spec.zeros = false;
  if (spec.align == 0 && !spec.zeros) spec.align = '>';
  return spec;
}

Spec read_brace_spec(const Str& text) {
  Spec spec;
  Reader reader(text);
  const size_t second = text.offset_of(1);
  if (second < text.size() && is_one_of(text.view()[second], "<>^=")) spec.fill = reader.take(second);
  spec.align = reader.take_one_of("<>^=");
  spec.sign = reader.take_one_of("+- ");
  spec.prefixed = reader.take_one_of("#") != 0;
  spec.zeros = reader.take_one_of("0") != 0;
  spec.width = reader.take_number();
  spec.grouping = reader.take_one_of(",_");
  if (reader.take_one_of(".") != 0) spec.precision = reader.take_number();
  spec.type = reader.take_one_of("scdboxXeEfFgG%");
  if (!reader.done()) fail("the format '", text.view(), "' is not understood");
  return spec;
}

Value read_field(Reader& reader, const Args& args, size_t& next_position) {
  const Value key = path_key(reader.take_until(".[!:}"));
  Value value;
  if (key.is_integer() || key.str().empty()) {
    const size_t position = key.is_integer() ? key.integer() : next_position++;
    if (position >= args.positional.size()) fail("the format needs more arguments");
    value = args.positional[position];
  } else {
    const Value* named = args.find(key.str().view());
    if (named == nullptr) fail("the format needs the argument '", key.str().view(), "'");
    value = *named;
  }
  while (const char opener = reader.take_one_of(".[")) {
    const Str part = reader.take_until(opener == '.' ? ".[!:}" : "]");
    value = opener == '.' ? get_attribute(value, part.view()) : get_item(value, path_key(part));
    if (opener == '[') reader.expect("]");
  }
  if (reader.take_one_of("!") == 0) return value;
  return reader.take_one_of("rs") == 'r' ? repr(value) : to_str(value);
}

}  // namespace

Str format_percent(const Str& pattern, const Value& arguments) {
  const bool several = arguments.is<List>() && arguments.items().type() == List::Type::tuple;
  const List positional = several ? arguments.items() : List::of({arguments});
  size_t used = 0;
  StrBuilder out;
  Reader reader(pattern);
  for (out.add(reader.take_until("%")); !reader.done(); out.add(reader.take_until("%"))) {
    const Str percent = reader.take(1);
    if (reader.take_one_of("%") != 0) {
      out.add(percent);
      continue;
    }
    Value value;
    if (reader.take_one_of("(") != 0) {
      value = get_item(&arguments.mapping(), reader.take_until(")"));
      value.require_defined();
      reader.expect(")");
    } else {
      if (used == positional.size()) fail("the format needs more arguments");
      value = positional[used++];
    }
    Spec spec = read_percent_spec(reader);
    if (spec.type == 'r') {
      value = repr(value);
      spec.type = 's';
    }
    if (is_one_of(spec.type, "diu") && value.is<double>())
      value = truncated(value.number()).marked(value.from_request());
    out.add(format_value(value, spec, percent.any_from_request()));
  }
  if (used < positional.size() && !arguments.is<const Dict*>()) fail("the format has too many arguments");
  return out.finish();
}

Str format_braces(const Str& pattern, const Args& args) {
  size_t next_position = 0;
  StrBuilder out;
  Reader reader(pattern);
  for (out.add(reader.take_until("{}")); !reader.done(); out.add(reader.take_until("{}"))) {
    const Str brace = reader.take(1);
    if (reader.take_one_of(brace.view()) != 0) {
      out.add(brace);
      continue;
    }
    if (brace.view() == "}") fail("a format has a single '}'");
    const Value value = read_field(reader, args, next_position);
    const Str spec = reader.take_one_of(":") != 0 ? reader.take_until("}") : Str();
    reader.expect("}");
    out.add(spec.empty() ? to_str(value) : format_value(value, read_brace_spec(spec), spec.any_from_request()));
  }
  return out.finish();
}

}  // namespace troupe::jinja
