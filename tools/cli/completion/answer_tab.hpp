#pragma once

#include <string_view>

#include "tools/cli/options.hpp"

namespace troupe::cli {

// It is not in the command tree, since an unfinished line must not be parsed as arguments.
inline constexpr std::string_view tab_command = "__complete";

// Prints what may finish `line`, a shell's command up to the cursor: `files`, `folders`, or `words` and then a line of
// "WORD\tMEANING" for each. After "--option=", these are the value alone.
Status answer_tab(const CLI::App& app, std::string_view line);

}  // namespace troupe::cli
