#include "text/jinja/evaluator.hpp"

#include "text/jinja/access.hpp"
#include "text/jinja/builtins.hpp"

namespace troupe::jinja {

using Kind = Expression::Kind;

ScopePtr Scope::inside(const ScopePtr& parent) {
  Run::step(3);
  return std::make_shared<Scope>(parent);
}

const Value* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_.get()) {
    Run::step(scope->variables_.size() / 8);
    for (const auto& [known, value] : scope->variables_) {
      if (known == name) return &value;
    }
  }
  return nullptr;
}

void Scope::set(std::string_view name, const Value& value) {
  Run::step(1 + variables_.size() / 8);
  for (auto& [known, stored] : variables_) {
    if (known != name) continue;
    stored = value;
    return;
  }
  variables_.emplace_back(name, value);
}

size_t Scope::bytes() const {
  return sizeof(Scope) + variables_.size() * sizeof(variables_[0]);
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const int outer_line = std::exchange(Run::line(), expression.line);
  const Run::Nesting nesting;
  const Value value = compute(expression, scope);
  Run::line() = outer_line;
  return value;
}

Value Evaluator::compute(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case Kind::string:
      return text_of(expression);
    case Kind::name:
      return look_up(expression.text, scope);
    case Kind::block_text:
      return look_up(block_text_name, scope);
    case Kind::list:
    case Kind::tuple:
      return make_list(expression, scope);
    case Kind::dict:
      return make_dict(expression, scope);
    case Kind::attribute:
      return get_attribute(operand(0), expression.text);
    case Kind::item:
    case Kind::binary: {
      const Value left = operand(0);
      return (expression.kind == Kind::item ? get_item : expression.apply)(left, operand(1));
    }
    case Kind::slice:
      return slice(expression, scope);
    case Kind::call:
      return call(expression, scope);
    case Kind::filter:
      return apply_filter(expression, scope);
    case Kind::keyword:
    case Kind::spread:
    case Kind::spread_dict:
    case Kind::link:
      return operand(0);
    case Kind::negative:
      return negate(operand(0));
    case Kind::positive:
      return negate(negate(operand(0)));
    case Kind::inverse:
      return !operand(0).truthy();
    case Kind::both:
    case Kind::either: {
      const Value left = operand(0);
      return left.truthy() == (expression.kind == Kind::either) ? left : operand(1);
    }
    case Kind::comparisons:
      return compare(expression, scope);
    case Kind::conditional:
      return operand(operand(1).truthy() ? 0 : 2);
    case Kind::constant:
      break;
  }
  return expression.constant;
}

Value Evaluator::look_up(std::string_view name, const Scope& scope) const {
  if (const Value* local = scope.find(name)) return *local;
  if (const Value* variable = variables_.find(name)) return *variable;
  const Builtin global = find_global(name);
  return global != nullptr ? bound_function(global) : Undefined{name};
}

const Str& Evaluator::text_of(const Expression& expression) {
  Str& text = texts_[expression.text_slot];
  if (text.size() != expression.text.size()) text = Str(expression.text);
  return text;
}

Value Evaluator::make_list(const Expression& expression, const Scope& scope) {
  List list(expression.kind == Kind::tuple ? List::Type::tuple : List::Type::list);
  for (const Expression& item : expression.operands) list.push_back(evaluate(item, scope));
  return list;
}

Value Evaluator::make_dict(const Expression& expression, const Scope& scope) {
  auto* dict = Run::make<Dict>();
  for (size_t i = 0; i < expression.operands.size(); i += 2) {
    const Value key = evaluate(expression.operands[i], scope);
    dict->set(key, evaluate(expression.operands[i + 1], scope));
  }
  return dict;
}

Value Evaluator::slice(const Expression& expression, const Scope& scope) {
  std::array<Value, 4> parts;
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = evaluate(expression.operands[i], scope);
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::compare(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    const Value right = evaluate(link.operands[0], scope);
    if (!link.apply(left, right).truthy()) return false;
    left = right;
  }
  return true;
}

void Evaluator::add_arguments(const Expression& expression, const Scope& scope, Args& args) {
  for (const Expression& argument : std::span(expression.operands).subspan(1)) {
    const Value value = evaluate(argument, scope);
    if (argument.kind == Kind::keyword) {
      args.named.push_back({text_of(argument), value});
    } else if (argument.kind == Kind::spread) {
      Run::produce(value.items().size(), sizeof(Value));
      for (const Value& item : value.items()) args.positional.push_back(item);
    } else if (argument.kind == Kind::spread_dict) {
      Run::produce(value.length(), sizeof(Args::Named));
      for (const auto& [key, item] : value.mapping().entries()) args.named.push_back({key.str(), item});
    } else {
      args.positional.push_back(value);
    }
  }
}

Value Evaluator::apply_filter(const Expression& expression, const Scope& scope) {
  if (expression.builtin == nullptr) fail("there is no ", expression.text);
  const Value subject = evaluate(expression.operands[0], scope);
  Args args;
  add_arguments(expression, scope, args);
  return expression.builtin(subject, args);
}

Value Evaluator::call(const Expression& expression, const Scope& scope, Args args) {
  const Expression& callee = expression.operands[0];
  const bool of_attribute = callee.kind == Kind::attribute;
  Value function = evaluate(of_attribute ? callee.operands[0] : callee, scope);
  add_arguments(expression, scope, args);
  if (of_attribute) {
    // Spares making an object for every call of a method.
    if (const Builtin method = find_method(function, callee.text)) return method(function, args);
    function = get_attribute(function, callee.text);
  }
  if (!function.is<Object*>()) function.fail_as_not("something to call");
  return function.object()->call(args);
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.kind == Kind::name) {
    scope.set(target.text, value);
  } else if (target.kind == Kind::attribute) {
    auto* holder = dynamic_cast<Namespace*>(evaluate(target.operands[0], scope).object());
    if (holder == nullptr) fail("only a namespace's attributes can be set");
    holder->set(text_of(target), value);
  } else {
    const List items = value.items();
    if (items.size() != target.operands.size()) {
      fail("expected ", std::to_string(target.operands.size()), " values to unpack, not ",
           std::to_string(items.size()));
    }
    for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
  }
}

}  // namespace troupe::jinja
