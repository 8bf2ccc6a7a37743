#pragma once

// Python's two formatting languages. The pattern and each argument keep their origins; what a pattern from the
// request makes of a number is the request's too.

#include "text/jinja/value.hpp"

namespace troupe::jinja {

Str format_percent(const Str& pattern, const Value& arguments);
Str format_braces(const Str& pattern, const Args& args);

}  // namespace troupe::jinja
