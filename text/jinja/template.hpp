#pragma once

// A Jinja template, as transformers' sandboxed environment runs it. No source and no input can make it crash or run
// for long: going past a limit is an error that gives the template's line, like any other.

#include <functional>
#include <memory>
#include <string_view>

#include "base/error.hpp"
#include "text/prompt_text.hpp"

namespace troupe::jinja {

class Dict;
struct Program;

class Template {
 public:
  static Result<Template> parse(std::string_view source);

  // Thread-safe. Values exist only during a render, so `define` is called to make the variables.
  Result<PromptText> render(const std::function<void(Dict& variables)>& define) const;

 private:
  explicit Template(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;
};

}  // namespace troupe::jinja
