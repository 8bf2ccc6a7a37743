// Troupe's UCX settings. One that the user's environment names is left out, so that theirs wins.
#pragma once

#include <string>
#include <vector>

#include "base/error.hpp"

namespace troupe::ucx {

struct Setting {
  std::string key;  // as ucp_config_modify takes it
  std::string value;
};

Result<std::vector<Setting>> default_settings(const std::string& host);

}  // namespace troupe::ucx
