#include "text/jinja/template.hpp"

#include "text/jinja/renderer.hpp"

namespace troupe::jinja {
namespace {

constexpr size_t max_source_bytes = size_t{1} << 20;

Error to_error(const Failure& failure) {
  return failure.line == 0 ? bad_input(failure.message) : bad_input("line ", failure.line, ": ", failure.message);
}

}  // namespace

Result<Template> Template::parse(std::string_view source) {
  if (source.size() > max_source_bytes) return bad_input("a template may be at most 1 MiB");
  try {
    return Template(std::make_shared<const Program>(parse_program(source)));
  } catch (const Failure& failure) {
    return to_error(failure);
  }
}

Result<PromptText> Template::render(const std::function<void(Dict& variables)>& define) const {
  Run run;
  try {
    Dict variables;
    define(variables);
    return render_program(*program_, variables);
  } catch (const Failure& failure) {
    return to_error(failure);
  }
}

}  // namespace troupe::jinja
