#pragma once

#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <variant>

#include "base/assert.hpp"

namespace troupe {

// Sorted by what the caller can do about it.
enum class ErrorKind : uint8_t {
  bad_input,    // fix the request or file
  not_found,    // name something that exists
  unsupported,  // well formed, but Troupe cannot honour it
  overloaded,   // retry later
  unavailable,  // retry elsewhere, or repair the machine
  internal,     // report a bug
};

struct Error {
  ErrorKind kind = ErrorKind::internal;
  std::string message;  // one line that names the cause
  std::string param;    // the request field at fault, if any
  std::string code;     // a stable name that clients match on, if any

  // The same error as "context: message".
  Error within(std::string_view context) const { return {kind, std::string(context) + ": " + message, param, code}; }
  Error about(std::string field) const { return {kind, message, std::move(field), code}; }
  Error coded(std::string name) const { return {kind, message, param, std::move(name)}; }
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

Error bad_input(const auto&... parts) {
  return {ErrorKind::bad_input, concat(parts...)};
}
Error not_found(const auto&... parts) {
  return {ErrorKind::not_found, concat(parts...)};
}
Error unsupported(const auto&... parts) {
  return {ErrorKind::unsupported, concat(parts...)};
}
Error overloaded(const auto&... parts) {
  return {ErrorKind::overloaded, concat(parts...)};
}
Error unavailable(const auto&... parts) {
  return {ErrorKind::unavailable, concat(parts...)};
}
Error internal_error(const auto&... parts) {
  return {ErrorKind::internal, concat(parts...)};
}

// A value, or the reason there is none.
template <class T>
class [[nodiscard]] Result {
 public:
  template <class From = T>
    requires(!std::is_same_v<std::remove_cvref_t<From>, Error> && !std::is_same_v<std::remove_cvref_t<From>, Result> &&
             std::is_convertible_v<From, T>)
  Result(From&& value) : state_(std::in_place_index<0>, std::forward<From>(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return *operator->(); }
  const T& operator*() const { return *operator->(); }
  T* operator->() {
    TROUPE_ASSERT(*this);
    return std::get_if<0>(&state_);
  }
  const T* operator->() const {
    TROUPE_ASSERT(*this);
    return std::get_if<0>(&state_);
  }
  const Error& error() const {
    TROUPE_ASSERT(!*this);
    return *std::get_if<1>(&state_);
  }

 private:
  std::variant<T, Error> state_;
};

// `return {};` is success.
template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  const Error& error() const {
    TROUPE_ASSERT(error_);
    return *error_;
  }

 private:
  std::optional<Error> error_;
};

using Status = Result<void>;

namespace detail {
template <class T>
T take_value(Result<T>& result) {
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}
}  // namespace detail

}  // namespace troupe

// The value of a Result, or an early return of its error: `auto config = TROUPE_TRY(read_config(path));`.
// Not for use in coroutines, or inside another TROUPE_TRY.
#define TROUPE_TRY(...)                             \
  ({                                                \
    auto troupe_tried = (__VA_ARGS__);              \
    if (!troupe_tried) return troupe_tried.error(); \
    ::troupe::detail::take_value(troupe_tried);     \
  })
