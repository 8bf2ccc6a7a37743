#pragma once

namespace troupe {

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace troupe

// For Troupe's own invariants, in every build. Anything a user or peer can cause is an Error instead.
#define TROUPE_ASSERT(condition)                              \
  (__builtin_expect(static_cast<bool>(condition), 1) ? void() \
                                                     : ::troupe::assertion_failed(#condition, __FILE__, __LINE__))
