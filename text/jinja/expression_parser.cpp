#include "text/jinja/expression_parser.hpp"

#include <algorithm>
#include <charconv>

#include "text/jinja/builtins.hpp"

namespace troupe::jinja {
namespace {

using Kind = Expression::Kind;

constexpr int max_nesting = 100;
// A long chain such as a + b + c nests in the tree though not in the source.
constexpr int max_height = 400;

// Loosest first.
constexpr std::array<std::array<std::string_view, 4>, 4> binary_levels{
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : parser_(parser) {
  if (++parser.depth_ > max_nesting)
    parser.refuse("the template is nested more than " + std::to_string(max_nesting) + " deep");
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  if (token.kind != Token::Kind::end) ++at_;
  return token;
}

bool ExpressionParser::at(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) refuse_as_not('\'' + std::string(text) + '\'');
}

const std::string& ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (peek().kind != kind) refuse_as_not(description);
  return take().text;
}

void ExpressionParser::refuse(std::string message) const {
  throw Failure{std::move(message), peek().line};
}

void ExpressionParser::refuse_as_not(std::string_view wanted) const {
  const std::string found = peek().kind == Token::Kind::string ? "a string" : '\'' + peek().text + '\'';
  refuse("expected " + std::string(wanted) + ", not " + found);
}

bool ExpressionParser::named_since(size_t position, std::string_view name) const {
  return std::ranges::any_of(std::span(tokens_).subspan(position, at_ - position),
                             [&](const Token& token) { return token.kind == Token::Kind::name && token.text == name; });
}

Expression ExpressionParser::leaf(Kind kind, std::string text) {
  return {
      .kind = kind, .line = tokens_[at_ == 0 ? 0 : at_ - 1].line, .text = std::move(text), .text_slot = text_slots_++};
}

void ExpressionParser::attach(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > max_height) refuse("an expression is nested more than " + std::to_string(max_height) + " deep");
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::wrap(Kind kind, Expression operand, std::string text) {
  Expression result = leaf(kind, std::move(text));
  attach(result, std::move(operand));
  return result;
}

Expression ExpressionParser::constant(const Value& value) {
  Expression result = leaf(Kind::constant);
  result.constant = value;
  return result;
}

Expression ExpressionParser::tuple_of(Expression (ExpressionParser::*element)()) {
  Expression result = (this->*element)();
  if (!at(",")) return result;
  result = wrap(Kind::tuple, std::move(result));
  while (accept(",") && peek().kind != Token::Kind::tag_end && !at(")") && !at("in") && !at("=")) {
    attach(result, (this->*element)());
  }
  return result;
}

Expression ExpressionParser::target() {
  const Nesting nesting(*this);
  if (accept("(")) {
    Expression inner = targets();
    expect(")");
    return inner;
  }
  if (peek().kind != Token::Kind::name) refuse_as_not("a name to assign to");
  Expression name = word();
  if (name.kind != Kind::name) refuse("a constant cannot be assigned to");
  if (!accept(".")) return name;
  return wrap(Kind::attribute, std::move(name), expect(Token::Kind::name, "an attribute's name"));
}

Expression ExpressionParser::expression() {
  const Nesting nesting(*this);
  Expression result = without_conditional();
  while (accept("if")) {
    result = wrap(Kind::conditional, std::move(result));
    attach(result, without_conditional());
    attach(result, accept("else") ? expression() : constant(Undefined{"an 'if' without 'else'"}));
  }
  return result;
}

Expression ExpressionParser::without_conditional() {
  Expression result = conjunction();
  while (accept("or")) {
    result = wrap(Kind::either, std::move(result));
    attach(result, conjunction());
  }
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = inversion();
  while (accept("and")) {
    result = wrap(Kind::both, std::move(result));
    attach(result, inversion());
  }
  return result;
}

Expression ExpressionParser::inversion() {
  if (!accept("not")) return comparison();
  const Nesting nesting(*this);
  return wrap(Kind::inverse, inversion());
}

Expression ExpressionParser::comparison() {
  static constexpr std::array symbols{"==", "!=", "<", "<=", ">", ">=", "in"};
  Expression result = binary(0);
  for (bool first = true;; first = false) {
    const bool negated = at("not") && at("in", 1);
    if (!negated && std::ranges::none_of(symbols, [&](const char* symbol) { return at(symbol); })) return result;
    if (negated) take();
    const std::string_view symbol = take().text;
    if (first) result = wrap(Kind::comparisons, std::move(result));
    Expression link = wrap(Kind::link, binary(0));
    link.apply = find_operator(negated ? "not in" : symbol);
    attach(result, std::move(link));
  }
}

Expression ExpressionParser::binary(size_t level) {
  if (level == binary_levels.size()) return filters(unary());
  Expression result = binary(level + 1);
  while (std::ranges::any_of(binary_levels[level], [&](std::string_view symbol) { return at(symbol); })) {
    const Operator apply = find_operator(take().text);
    result = wrap(Kind::binary, std::move(result));
    result.apply = apply;
    attach(result, binary(level + 1));
  }
  return result;
}

Expression ExpressionParser::unary() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Nesting nesting(*this);
  const Kind kind = take().text == "-" ? Kind::negative : Kind::positive;
  return wrap(kind, unary());
}

Expression ExpressionParser::filters(Expression subject) {
  while (true) {
    if (accept("|")) {
      subject = filter(std::move(subject));
    } else if (accept("is")) {
      subject = test(std::move(subject));
    } else if (at("(")) {
      subject = with_arguments(wrap(Kind::call, std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::filter(Expression subject) {
  const std::string& name = expect(Token::Kind::name, "a filter's name");
  Expression result = wrap(Kind::filter, std::move(subject), "filter named '" + name + "'");
  result.builtin = find_filter(name);
  return with_arguments(std::move(result));
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  const std::string& name = expect(Token::Kind::name, "a test's name");
  Expression result = wrap(Kind::filter, std::move(subject), "test named '" + name + "'");
  result.builtin = find_test(name);
  const bool at_atom = peek().kind >= Token::Kind::name && peek().kind <= Token::Kind::real;
  if ((at_atom || at("[") || at("{")) && !at("else") && !at("or") && !at("and")) {
    attach(result, postfix(primary()));
  } else {
    result = with_arguments(std::move(result));
  }
  if (negated) return wrap(Kind::inverse, std::move(result));
  return result;
}

Expression ExpressionParser::with_arguments(Expression call) {
  if (!accept("(")) return call;
  while (!accept(")")) {
    if (at("*") || at("**")) {
      const Kind kind = take().text == "*" ? Kind::spread : Kind::spread_dict;
      attach(call, wrap(kind, expression()));
    } else if (peek().kind == Token::Kind::name && at("=", 1)) {
      const std::string& name = take().text;
      take();
      attach(call, wrap(Kind::keyword, expression(), name));
    } else {
      attach(call, expression());
    }
    if (!at(")")) expect(",");
  }
  return call;
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (at(".") && peek(1).kind == Token::Kind::integer) {
      take();
      subject = wrap(Kind::item, std::move(subject));
      attach(subject, number());
    } else if (accept(".")) {
      subject = wrap(Kind::attribute, std::move(subject), expect(Token::Kind::name, "an attribute's name"));
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
      expect("]");
    } else if (at("(")) {
      subject = with_arguments(wrap(Kind::call, std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  Expression result = wrap(Kind::item, std::move(subject));
  attach(result, at(":") ? constant(None{}) : tuple());
  if (!at(":")) return result;
  result.kind = Kind::slice;
  for (int bound = 0; bound < 2; ++bound)
    attach(result, accept(":") && !at(":") && !at("]") ? expression() : constant(None{}));
  return result;
}

Expression ExpressionParser::primary() {
  if (peek().kind == Token::Kind::name) return word();
  if (peek().kind == Token::Kind::integer || peek().kind == Token::Kind::real) return number();
  if (peek().kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += take().text;
    return leaf(Kind::string, std::move(text));
  }
  if (accept("[")) return collection(Kind::list, "]");
  if (accept("{")) return collection(Kind::dict, "}");
  if (!accept("(")) refuse_as_not("an expression");
  Expression inner = at(")") ? leaf(Kind::tuple) : tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::word() {
  const std::string& name = take().text;
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  return name == "none" || name == "None" ? constant(None{}) : leaf(Kind::name, name);
}

Expression ExpressionParser::number() {
  const auto read = [&](auto value, std::string_view digits, auto... base) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base...);
    if (error != std::errc() || end != digits.end()) refuse_as_not("a number that fits in 64 bits");
    take();
    return constant(value);
  };
  const std::string_view text = peek().text;
  if (peek().kind == Token::Kind::real) return read(0.0, text);
  const size_t prefix = text.size() > 2 ? std::string_view("bBoOxX").find(text[1]) : std::string_view::npos;
  if (prefix == std::string_view::npos) return read(int64_t{0}, text, 10);
  return read(int64_t{0}, text.substr(2), std::array{2, 8, 16}[prefix / 2]);
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  Expression result = leaf(kind);
  while (!accept(closer)) {
    attach(result, expression());
    if (kind == Kind::dict) {
      expect(":");
      attach(result, expression());
    }
    if (!at(closer)) expect(",");
  }
  return result;
}

}  // namespace troupe::jinja
