#pragma once

// How a command finds its cluster on this machine's disk.

#include <filesystem>
#include <string>

#include "cluster/config.hpp"

namespace troupe::cli {

inline constexpr const char* default_cluster_file = "cluster.yaml";

// `file` is what -f gave, or empty.
Result<ClusterConfig> find_cluster(const std::string& file);

// Whether a node's agent holds its lock in the state folder. `node` is empty for the first.
bool agent_is_running(const ClusterConfig& config, const std::string& node = "");

}  // namespace troupe::cli
