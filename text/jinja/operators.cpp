#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>

#include "text/jinja/format.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace troupe::jinja {
namespace {

bool both_integers(const Value& left, const Value& right) {
  return left.is_integer() && right.is_integer();
}

bool is_list_or_tuple(const Value& value) {
  return value.is<List>() && value.get<List>()->type() <= List::Type::tuple;
}

bool alike_lists(const Value& left, const Value& right) {
  return left.is<List>() && right.is<List>() && left.get<List>()->type() == right.get<List>()->type();
}

[[noreturn]] void fail_on_operands(std::string_view verb, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot ", verb, " ", left.type_name(), " and ", right.type_name());
}

void refuse_overflow(bool overflowed) {
  if (overflowed) fail("an integer does not fit in 64 bits");
}

size_t common_prefix(const List& left, const List& right) {
  size_t count = 0;
  while (count < left.size() && count < right.size() && equal(left[count], right[count])) ++count;
  return count;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() && std::ranges::all_of(left.entries(), [&](const auto& entry) {
           const Value* other = right.find(entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

Value subtract(const Value& left, const Value& right) {
  if (!both_integers(left, right)) return left.number() - right.number();
  int64_t difference = 0;
  refuse_overflow(__builtin_sub_overflow(left.integer(), right.integer(), &difference));
  return difference;
}

Value repeat(const Value& sequence, int64_t times) {
  if (sequence.is<Str>()) {
    StrBuilder text;
    text.add_repeated(sequence.str(), std::max<int64_t>(times, 0));
    return text.finish();
  }
  const List items = sequence.items();
  List result(items.type());
  for (int64_t i = 0; i < times && !items.empty(); ++i) {
    for (const Value& item : items) result.push_back(item);
  }
  return result;
}

Value multiply(const Value& left, const Value& right) {
  if (left.is<Str>() || is_list_or_tuple(left)) return repeat(left, right.integer());
  if (right.is<Str>() || is_list_or_tuple(right)) return repeat(right, left.integer());
  if (!both_integers(left, right)) return left.number() * right.number();
  int64_t product = 0;
  refuse_overflow(__builtin_mul_overflow(left.integer(), right.integer(), &product));
  return product;
}

double divisor(const Value& value) {
  if (value.number() == 0) fail("division by zero");
  return value.number();
}

Value divide(const Value& left, const Value& right) {
  return left.number() / divisor(right);
}

Value floor_divide(const Value& left, const Value& right) {
  const double by = divisor(right);
  if (!both_integers(left, right)) return std::round((left.number() - modulo(left, right).number()) / by);
  if (by == -1) return negate(left);
  const bool rounded_up = left.integer() % right.integer() != 0 && (left.integer() < 0) != (by < 0);
  return left.integer() / right.integer() - (rounded_up ? 1 : 0);
}

Value power(const Value& left, const Value& right) {
  if (!both_integers(left, right) || right.integer() < 0) {
    return std::pow(right.number() < 0 ? divisor(left) : left.number(), right.number());
  }
  Value result = 1;
  Value square = left;
  for (int64_t exponent = right.integer(); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, square);
    if (exponent > 1) square = multiply(square, square);
  }
  return result;
}

template <Operator Compute>
Value keeping_marks(const Value& left, const Value& right) {
  const Value result = Compute(left, right);
  return result.is_number() ? result.marked(left.from_request() || right.from_request()) : result;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  const Run::Nesting nesting;
  if (left.is<Str>() && right.is<Str>()) {
    if (left.str().size() != right.str().size()) return false;
    Run::scan(left.str().size());
    return left.str().view() == right.str().view();
  }
  if (both_integers(left, right)) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (alike_lists(left, right)) {
    const size_t size = left.items().size();
    return size == right.items().size() && common_prefix(left.items(), right.items()) == size;
  }
  if (left.is<const Dict*>() && right.is<const Dict*>()) {
    return left.dict() == right.dict() || equal_dicts(left.mapping(), right.mapping());
  }
  if (left.is<Object*>()) return left.object() == right.object();
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

bool less(const Value& left, const Value& right) {
  const Run::Nesting nesting;
  if (both_integers(left, right)) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is<Str>() && right.is<Str>()) {
    Run::scan(std::min(left.str().size(), right.str().size()));
    return left.str().view() < right.str().view();
  }
  if (!alike_lists(left, right)) fail_on_operands("compare", left, right);
  const List first = left.items();
  const List second = right.items();
  const size_t same = common_prefix(first, second);
  return same < second.size() && (same == first.size() || less(first[same], second[same]));
}

bool contains(const Value& container, const Value& item) {
  if (container.is<Str>()) return find_text(container.str().view(), item.str().view()) != std::string_view::npos;
  if (container.is<const Dict*>()) return container.mapping().find(item) != nullptr;
  const List items = container.items();
  size_t at = 0;
  while (at < items.size() && !equal(items[at], item)) ++at;
  return at < items.size();
}

Value add(const Value& left, const Value& right) {
  if (left.is<Str>() && right.is<Str>()) {
    if (!left.str().is_markup() && !right.str().is_markup()) return left.str() + right.str();
    return (escape_html(left.str()) + escape_html(right.str())).as_markup();
  }
  if (alike_lists(left, right) && is_list_or_tuple(left)) {
    List sum = left.items();
    for (const Value& item : right.items()) sum.push_back(item);
    return sum;
  }
  if (!left.is_number() || !right.is_number()) fail_on_operands("add", left, right);
  if (!both_integers(left, right)) return left.number() + right.number();
  int64_t sum = 0;
  refuse_overflow(__builtin_add_overflow(left.integer(), right.integer(), &sum));
  return sum;
}

Value modulo(const Value& left, const Value& right) {
  if (left.is<Str>()) return format_percent(left.str(), right);
  const double by = divisor(right);
  if (!both_integers(left, right)) {
    const double rest = std::fmod(left.number(), by);
    if (rest == 0) return std::copysign(0.0, by);
    return (rest < 0) != (by < 0) ? rest + by : rest;
  }
  const int64_t rest = by == -1 ? 0 : left.integer() % right.integer();
  return rest != 0 && (rest < 0) != (by < 0) ? rest + right.integer() : rest;
}

Value negate(const Value& number) {
  return (number.is_integer() ? subtract(0, number) : Value(-number.number())).marked(number.from_request());
}

Value truncated(double number) {
  refuse_overflow(!(std::abs(number) < 0x1p63));
  return static_cast<int64_t>(number);
}

Operator find_operator(std::string_view symbol) {
  using Operand = const Value&;
  static constexpr auto operators = std::to_array<std::pair<std::string_view, Operator>>({
      {"+", keeping_marks<add>},
      {"-", keeping_marks<subtract>},
      {"*", keeping_marks<multiply>},
      {"/", keeping_marks<divide>},
      {"//", keeping_marks<floor_divide>},
      {"%", keeping_marks<modulo>},
      {"**", keeping_marks<power>},
      {"~", [](Operand left, Operand right) -> Value { return to_str(left) + to_str(right); }},
      {"==", [](Operand left, Operand right) -> Value { return equal(left, right); }},
      {"!=", [](Operand left, Operand right) -> Value { return !equal(left, right); }},
      {"<", [](Operand left, Operand right) -> Value { return less(left, right); }},
      {"<=", [](Operand left, Operand right) -> Value { return less(left, right) || equal(left, right); }},
      {">", [](Operand first, Operand second) -> Value { return less(second, first); }},
      {">=", [](Operand first, Operand second) -> Value { return less(second, first) || equal(first, second); }},
      {"in", [](Operand item, Operand container) -> Value { return contains(container, item); }},
      {"not in", [](Operand item, Operand container) -> Value { return !contains(container, item); }},
  });
  for (const auto& [name, apply] : operators) {
    if (name == symbol) return apply;
  }
  return nullptr;
}

}  // namespace troupe::jinja
