#pragma once

// The answers of the admin API's cache routes, summed from what each actor said.

#include <vector>

#include "api/admin_command.hpp"
#include "api/json_text.hpp"
#include "cluster/config.hpp"

namespace troupe::admin {

// `actors` are those of /v1/status. One that did not answer is listed with its error and no figures.
Json cache_stats(const Json& actors);

// Each of `actors` is {id, blocks} or {id, error}. Any error fails the whole, which then names each such actor.
Result<Json> clearing_outcome(const ClearCache& command, const std::vector<ApiKey>& api_keys, const Json& actors);

}  // namespace troupe::admin
