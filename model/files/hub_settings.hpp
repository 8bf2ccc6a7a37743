#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "base/clock.hpp"

namespace troupe {

struct HubSettings {
  std::filesystem::path cache;
  std::string endpoint = "https://huggingface.co";  // with no final slash
  std::string token;
  bool offline = false;
  std::chrono::seconds stall_timeout{30};
  Duration first_retry_delay = std::chrono::milliseconds(500);  // doubles with each failure in a row
};

// From the variables that huggingface_hub reads, and its token file.
HubSettings hub_settings_from_environment();

// XDG_CACHE_HOME, or ~/.cache.
std::filesystem::path user_cache_folder();

}  // namespace troupe
