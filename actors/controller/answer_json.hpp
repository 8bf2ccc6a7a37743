#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/error.hpp"
#include "schema/inspection.capnp.h"

namespace troupe {

// An answer's struct as a JSON object: names in snake_case, enums as their names, empty text as null.
Result<nlohmann::ordered_json> to_json(const Result<msg::Answer::Reader>& answer);

}  // namespace troupe
