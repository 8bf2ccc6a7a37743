#pragma once

#include <array>
#include <string_view>

#include "base/error.hpp"

namespace troupe::cli {

inline constexpr std::array<std::string_view, 3> shell_names{"bash", "zsh", "fish"};

// A script names no command or option. It passes the line to the program, whose answer is in answer_tab.hpp.
Status print_completion_script(std::string_view shell);

}  // namespace troupe::cli
