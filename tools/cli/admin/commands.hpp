#pragma once

#include <functional>

#include "base/error.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own
class App;
}

namespace troupe {

// Registers the commands that talk to a running cluster, and the top-level -f. Parsing sets `action` to the chosen one.
void add_admin_commands(CLI::App& app, std::function<Status()>& action);

}  // namespace troupe
