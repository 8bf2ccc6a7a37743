#pragma once

// Python's operators, except that integers have 64 bits and overflow is a failure.

#include "text/jinja/value.hpp"

namespace troupe::jinja {

using Operator = Value (*)(const Value& left, const Value& right);

// Null unless the symbol is one of + - ~ * / // % ** == != < <= > >= in, or "not in".
Operator find_operator(std::string_view symbol);

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
Value add(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value negate(const Value& number);
Value truncated(double number);

}  // namespace troupe::jinja
