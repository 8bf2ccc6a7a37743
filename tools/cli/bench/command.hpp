#pragma once

#include "tools/cli/options.hpp"

namespace troupe::bench {

void add_command(CLI::App& app, cli::Action& chosen);

}  // namespace troupe::bench
