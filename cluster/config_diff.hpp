#pragma once

// What `apply` would change. Every setting is compared, and no API key is ever shown.

#include <string>
#include <vector>

#include "cluster/config.hpp"

namespace troupe {

// Lines such as "pools.decode.replicas: 2 -> 3"; none when the two mean the same.
std::vector<std::string> describe_changes(const ClusterConfig& from, const ClusterConfig& to);

// Refuses, as unsupported, a change to what a running cluster is found and trusted by.
Status check_applicable(const ClusterConfig& from, const ClusterConfig& to);

}  // namespace troupe
