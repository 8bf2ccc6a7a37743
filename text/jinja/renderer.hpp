#pragma once

// Runs statements. Every block but `if` has a scope of its own, and a loop has a new one for each item.

#include "text/jinja/syntax.hpp"

namespace troupe::jinja {

PromptText render_program(const Program& program, const Dict& variables);

}  // namespace troupe::jinja
