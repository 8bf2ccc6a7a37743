#pragma once

#include "api/json_text.hpp"
#include "cluster/control/scaling_policy.hpp"

namespace troupe {

// The load in the actors' reports, as `status` lists them. `workers` are those that should be serving.
ScalingView scaling_view(Time now, Split workers, const Json& actors);

}  // namespace troupe
