#pragma once

#include <string>

#include "tools/cli/options.hpp"

namespace troupe::cli {

// -f, which goes before or after a command. `file` stays empty without it.
void add_file_option(CLI::App& command, std::string& file);

// The commands that call a running cluster's admin API.
void add_admin_commands(CLI::App& app, std::string& file, Action& chosen);

}  // namespace troupe::cli
