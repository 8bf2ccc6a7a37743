#pragma once

// The admin API's answers as text for a terminal.

#include <string>

#include "api/json_text.hpp"
#include "base/clock.hpp"

namespace troupe::cli {

std::string status_view(const Json& status);
std::string actors_view(const Json& actors);
// Every field of an actor or a trace, whatever its kind.
std::string details_view(const Json& object);
// The lines of a change's answer.
std::string changes_view(const Json& answer);
// Rates come from the `earlier` status, taken `elapsed` before; it may be null.
std::string top_view(const Json& status, const Json& earlier, Duration elapsed);

}  // namespace troupe::cli
