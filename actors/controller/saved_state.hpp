#pragma once

#include <filesystem>
#include <string>

#include "cluster/control/desired_state.hpp"

namespace troupe {

struct ConfigSource {
  std::filesystem::path file;
  std::string text;
};

// What a controller knows that no agent can tell it.
struct ControllerState {
  // Carries on from `saved_file` if there is one. If the first node has since been started with a file that it has
  // not seen, that file is applied.
  static Result<ControllerState> restore(const std::filesystem::path& saved_file, const ConfigSource& boot);
  // Writes only when something has changed.
  Status save();

  std::filesystem::path saved_file;
  std::string boot_text;
  ConfigSource source;
  DesiredState desired;
  std::string saved_bytes;
};

}  // namespace troupe
