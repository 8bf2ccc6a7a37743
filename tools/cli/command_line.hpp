#pragma once

#include "base/error.hpp"

namespace troupe::cli {

// Parses the arguments, and runs the command that they name.
Status run_command_line(int argc, char** argv);

}  // namespace troupe::cli
