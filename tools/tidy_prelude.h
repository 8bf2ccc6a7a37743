#pragma once

// Read by clang-tidy before every file. Cap'n Proto 0.9 counts on C++20 to reverse these two comparisons, which GCC 12
// does and Clang, following a later correction to the standard, does not.
namespace kj {
class StringPtr;
bool operator==(const char* left, const StringPtr& right);
bool operator!=(const char* left, const StringPtr& right);
}  // namespace kj
