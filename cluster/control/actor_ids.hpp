#pragma once

#include <string>

// The ids of the actors that belong to no pool of the file.
namespace troupe {

inline constexpr const char* controller_id = "controller";

inline std::string agent_id(const std::string& node) {
  return "node-" + node;
}

}  // namespace troupe
