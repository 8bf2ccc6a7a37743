#include "text/jinja/renderer.hpp"

#include <algorithm>

#include "text/jinja/evaluator.hpp"
#include "text/jinja/loop.hpp"
#include "text/jinja/print.hpp"

namespace troupe::jinja {
namespace {

enum class Flow : uint8_t { onward, break_loop, continue_loop };

// A statement and what it can see, which is all that running it again later takes.
struct Site {
  Evaluator& evaluator;
  const Statement& statement;
  ScopePtr scope;

  Value evaluate(size_t index) const { return evaluator.evaluate(statement.expressions[index], *scope); }
};

Flow run_body(Evaluator& evaluator, const Body& body, const ScopePtr& scope, StrBuilder& out);
Flow run_loop(const Site& site, const Value& items, int depth, StrBuilder& out);

class Macro : public Object {
 public:
  explicit Macro(Site site) : site_(std::move(site)), signature_(site_.statement.signature) {
    Run::produce(site_.scope->bytes());
  }

  std::string_view type_name() const override { return "Macro"; }

  Value attribute(std::string_view wanted) override {
    return wanted == "name" ? Value(Str(name())) : Undefined{wanted};
  }

  Value call(const Args& args) override {
    const ScopePtr scope = Scope::inside(site_.scope);
    bind_extra_positional(args, *scope);
    bind_extra_named(args, *scope);
    bind_parameters(args, *scope);
    StrBuilder out;
    run_body(site_.evaluator, site_.statement.bodies[0], scope, out);
    return out.finish();
  }

 private:
  std::string_view name() const {
    if (site_.statement.kind != Statement::Kind::macro) return "caller";
    return site_.statement.expressions[0].text;
  }

  void bind_parameters(const Args& args, Scope& scope) const {
    for (size_t i = 0; i < signature_.parameters.size(); ++i) {
      const auto& [parameter, fallback] = signature_.parameters[i];
      if (const Value* given = i < args.positional.size() ? &args.positional[i] : args.find(parameter)) {
        scope.set(parameter, *given);
      } else {
        scope.set(parameter, fallback ? site_.evaluator.evaluate(*fallback, scope) : Undefined{parameter});
      }
    }
  }

  void bind_extra_positional(const Args& args, Scope& scope) const {
    List extra(List::Type::tuple);
    for (size_t i = signature_.parameters.size(); i < args.positional.size(); ++i) extra.push_back(args.positional[i]);
    if (signature_.takes_varargs) {
      scope.set("varargs", extra);
    } else if (!extra.empty()) {
      fail("too many arguments for the macro '", name(), "'");
    }
  }

  void bind_extra_named(const Args& args, Scope& scope) const {
    Dict* extra = signature_.takes_kwargs ? Run::make<Dict>() : nullptr;
    if (extra != nullptr) scope.set("kwargs", extra);
    if (signature_.takes_caller) scope.set("caller", Undefined{"caller"});
    const auto unfilled =
        std::span(signature_.parameters).subspan(std::min(args.positional.size(), signature_.parameters.size()));
    for (const auto& [key, value] : args.named) {
      Run::step(unfilled.size());
      if (std::ranges::count(unfilled, key.view(), &Parameter::name) > 0) continue;
      if (signature_.takes_caller && key.view() == "caller") {
        scope.set("caller", value);
      } else if (extra != nullptr) {
        extra->set(key, value);
      } else {
        fail("unexpected argument '", key.view(), "' for the macro '", name(), "'");
      }
    }
  }

  Site site_;
  const Signature& signature_;
};

class RunningLoop : public Loop {
 public:
  RunningLoop(const Site& site, const List& items, int level)
      : Loop(items, site.statement.expressions.size() > 2, level), site_(site) {
    Run::produce(site.scope->bytes());
  }

  ScopePtr scope_for(const Value& item) const {
    ScopePtr scope = Scope::inside(site_.scope);
    site_.evaluator.assign(site_.statement.expressions[0], item, *scope);
    return scope;
  }

  Value call(const Args& args) override {
    if (!site_.statement.recursive) fail("only a loop marked 'recursive' can be called");
    StrBuilder out;
    run_loop(site_, args.only("iterable"), depth() + 1, out);
    return out.finish();
  }

 protected:
  bool admits(const Value& candidate) override {
    return site_.evaluator.evaluate(site_.statement.expressions[2], *scope_for(candidate)).truthy();
  }

 private:
  Site site_;
};

Flow run_loop(const Site& site, const Value& items, int depth, StrBuilder& out) {
  const std::vector<Body>& bodies = site.statement.bodies;
  auto* loop = Run::make<RunningLoop>(site, items.items(), depth);
  // Jinja runs `else` unless some pass reached the end of the body.
  bool completed_any = false;
  while (loop->advance()) {
    const ScopePtr scope = loop->scope_for(loop->current());
    scope->set("loop", loop);
    const Flow flow = run_body(site.evaluator, bodies[0], scope, out);
    if (flow == Flow::break_loop) break;
    completed_any |= flow == Flow::onward;
  }
  if (completed_any || bodies.size() < 2) return Flow::onward;
  return run_body(site.evaluator, bodies[1], Scope::inside(site.scope), out);
}

Flow run_branch(const Site& site, StrBuilder& out) {
  size_t chosen = 0;
  while (chosen < site.statement.expressions.size() && !site.evaluate(chosen).truthy()) ++chosen;
  if (chosen == site.statement.bodies.size()) return Flow::onward;
  return run_body(site.evaluator, site.statement.bodies[chosen], site.scope, out);
}

Flow run_with(const Site& site, StrBuilder& out) {
  const ScopePtr scope = Scope::inside(site.scope);
  for (size_t i = 0; i < site.statement.expressions.size(); i += 2) {
    site.evaluator.assign(site.statement.expressions[i], site.evaluate(i + 1), *scope);
  }
  return run_body(site.evaluator, site.statement.bodies[0], scope, out);
}

Flow run_captured(const Site& site, StrBuilder& out) {
  const ScopePtr scope = Scope::inside(site.scope);
  StrBuilder text;
  const Flow flow = run_body(site.evaluator, site.statement.bodies[0], scope, text);
  if (flow != Flow::onward) return flow;
  scope->set(block_text_name, text.finish());
  const Value value = site.evaluator.evaluate(site.statement.expressions.back(), *scope);
  if (site.statement.kind == Statement::Kind::assign_block) {
    site.evaluator.assign(site.statement.expressions[0], value, *site.scope);
  } else {
    print(out, value);
  }
  return flow;
}

Flow run_statement(const Site& site, StrBuilder& out) {
  using Kind = Statement::Kind;
  const std::vector<Expression>& expressions = site.statement.expressions;
  switch (site.statement.kind) {
    case Kind::print:
      print(out, site.evaluate(0));
      break;
    case Kind::assign:
      site.evaluator.assign(expressions[0], site.evaluate(1), *site.scope);
      break;
    case Kind::macro:
      site.scope->set(expressions[0].text, Run::make<Macro>(site));
      break;
    case Kind::call_block:
      print(out,
            site.evaluator.call(expressions[0], *site.scope, {.named = {{Str("caller"), Run::make<Macro>(site)}}}));
      break;
    case Kind::branch:
      return run_branch(site, out);
    case Kind::loop:
      return run_loop(site, site.evaluate(1), 0, out);
    case Kind::assign_block:
    case Kind::filter_block:
      return run_captured(site, out);
    case Kind::with:
      return run_with(site, out);
    case Kind::break_loop:
      return Flow::break_loop;
    case Kind::continue_loop:
      return Flow::continue_loop;
  }
  return Flow::onward;
}

Flow run_body(Evaluator& evaluator, const Body& body, const ScopePtr& scope, StrBuilder& out) {
  const Run::Nesting nesting;
  for (const Statement& statement : body) {
    Run::line() = statement.line;
    const Flow flow = run_statement({evaluator, statement, scope}, out);
    if (flow != Flow::onward) return flow;
  }
  return Flow::onward;
}

}  // namespace

PromptText render_program(const Program& program, const Dict& variables) {
  Evaluator evaluator(program, variables);
  StrBuilder out;
  run_body(evaluator, program.body, Scope::inside(nullptr), out);
  return out.finish_prompt();
}

}  // namespace troupe::jinja
