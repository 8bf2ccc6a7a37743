#pragma once

#include <string>

#include "api/json_text.hpp"

namespace troupe::admin {

// The answer to an Overview with measures, in Prometheus's text format. Each series is one process's own, so that a
// restart resets a counter in the way that Prometheus expects; an actor that did not answer has none.
std::string metrics_text(const Json& status);

}  // namespace troupe::admin
