#pragma once

// Looking inside values. As in Jinja, `a.b` prefers a method to an item and `a['b']` an item to a method; what is
// missing is undefined, and looking inside the undefined fails.

#include "text/jinja/value.hpp"

namespace troupe::jinja {

Value get_attribute(const Value& subject, std::string_view name);
Value get_item(const Value& subject, const Value& key);
// A bound that is not set is open.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);
// How many of start, start + step... come before stop.
size_t count_steps(int64_t start, int64_t stop, int64_t step);

// One part of a path such as "calls.0.name": an integer if it is all digits.
Value path_key(const Str& part);
// A path that is not set leads to the subject itself.
Value follow_path(const Value& subject, const Value& path);

}  // namespace troupe::jinja
