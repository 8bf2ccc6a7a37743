#pragma once

#include "base/error.hpp"

namespace troupe {

// `troupe actor`. Returns only if this process was not started by a node agent.
Status run_child();

}  // namespace troupe
