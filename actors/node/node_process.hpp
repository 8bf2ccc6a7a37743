#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/error.hpp"

namespace troupe {

struct NodeCommand {
  std::filesystem::path config_file;  // absolute; never opened
  std::string config_text;
  std::optional<std::string> name;  // absent: `troupe up`, which is the first node and owns the cluster
  bool stops_with_input = false;
  bool keeps_copy = false;  // there is no file, so one is left in the state folder for admin commands
};

// Runs a node agent until it is told to stop or cannot go on. No child is left when this returns.
Status run_node(const NodeCommand& command);

}  // namespace troupe
