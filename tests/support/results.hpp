#pragma once

#include <gmock/gmock.h>

#include <stdexcept>

#include "base/error.hpp"

namespace troupe::test {

// The result's value. An error fails the test with its message.
template <class T>
T must(Result<T> result) {  // NOLINT(performance-unnecessary-value-param): a value is moved out of it
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << (arg ? "it succeeded" : "the message is: " + arg.error().message);
  return !arg && arg.error().message.find(text) != std::string::npos;
}

}  // namespace troupe::test
