#pragma once

// Computes expressions. A name is looked up in the enclosing scopes, then among the template's variables, then among
// the global functions; an assignment reaches only the innermost scope.

#include "text/jinja/syntax.hpp"

namespace troupe::jinja {

class Scope;
// Shared, because a macro or a loop object may outlive the block that made it.
using ScopePtr = std::shared_ptr<Scope>;

class Scope {
 public:
  explicit Scope(ScopePtr parent) : parent_(std::move(parent)) {}
  static ScopePtr inside(const ScopePtr& parent);

  const Value* find(std::string_view name) const;
  void set(std::string_view name, const Value& value);
  // What keeping this scope alive costs.
  size_t bytes() const;

 private:
  ScopePtr parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
};

// The name under which a block's text is offered to its filters. No template can spell it.
inline constexpr std::string_view block_text_name = "the block's text";

class Evaluator {
 public:
  Evaluator(const Program& program, const Dict& variables) : variables_(variables), texts_(program.text_slots) {}

  Value evaluate(const Expression& expression, const Scope& scope);
  // `args` are passed as well as the expression's own.
  Value call(const Expression& expression, const Scope& scope, Args args = {});
  void assign(const Expression& target, const Value& value, Scope& scope);

 private:
  Value compute(const Expression& expression, const Scope& scope);
  Value look_up(std::string_view name, const Scope& scope) const;
  const Str& text_of(const Expression& expression);
  Value make_list(const Expression& expression, const Scope& scope);
  Value make_dict(const Expression& expression, const Scope& scope);
  Value slice(const Expression& expression, const Scope& scope);
  Value apply_filter(const Expression& expression, const Scope& scope);
  Value compare(const Expression& expression, const Scope& scope);
  void add_arguments(const Expression& expression, const Scope& scope, Args& args);

  const Dict& variables_;
  std::vector<Str> texts_;
};

}  // namespace troupe::jinja
