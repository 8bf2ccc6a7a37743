#pragma once

// The `nodes` of cluster.yaml. Once read there is at least one, each has an address of its own, every pool names only
// nodes that exist, and none is reached over an open network unless the file says so.

#include <deque>

#include "cluster/config.hpp"
#include "cluster/settings.hpp"

namespace troupe {

// `nodes` is filled as the file is read; a deque, since the keys hold on to its elements.
void add_node_keys(Settings& settings, std::deque<NodeConfig>& nodes);
// A name, or a list of names.
Result<std::vector<std::string>> read_node_names(const YamlNode& value);

// Fills in the nodes and the pools' nodes that the file left out, and checks those that it gave.
Status settle_nodes(const Settings& settings, ClusterConfig& config);

}  // namespace troupe
