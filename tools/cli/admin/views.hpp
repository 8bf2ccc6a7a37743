#pragma once

// The admin API's answers as text for a terminal.

#include <string>

#include "api/json_text.hpp"
#include "base/clock.hpp"

namespace troupe::cli {

std::string status_view(const Json& status);
std::string actors_view(const Json& actors);
// Every field of an actor, whatever its kind.
std::string details_view(const Json& object);
std::string trace_view(const Json& trace);
std::string cache_view(const Json& stats);
std::string cleared_view(const Json& answer);
// "a -> b"
std::string pair_name(const Json& pair);
std::string fabric_pair_view(const Json& pair);
// The lines of a change's answer.
std::string changes_view(const Json& answer);
// Rates come from the `earlier` status, taken `elapsed` before; it may be null.
std::string top_view(const Json& status, const Json& earlier, Duration elapsed);

}  // namespace troupe::cli
