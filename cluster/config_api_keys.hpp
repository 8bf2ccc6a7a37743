#pragma once

// The `api_keys` of cluster.yaml. A slip can turn a key into a tenant's name, so messages quote neither, and point to
// the line instead.

#include <vector>

#include "cluster/config.hpp"
#include "cluster/settings.hpp"

namespace troupe {

inline constexpr const char* api_keys_key = "api_keys";

// `value` maps each tenant to a key or a list of keys.
Result<std::vector<ApiKey>> read_api_keys(const Settings& settings, const YamlNode& value);

}  // namespace troupe
