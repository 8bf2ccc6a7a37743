#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

// Without their quotes and backslashes; nothing is expanded. The last is the word at the line's end, so it may be
// empty.
std::vector<std::string> shell_words(std::string_view line);

}  // namespace troupe::cli
