// Troupe's UCX settings. One that the user's environment names is left out, so that theirs wins.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "base/error.hpp"

namespace troupe::ucx {

struct Setting {
  std::string key;  // as ucp_config_modify takes it
  std::string value;
};

struct Interface {
  std::string name;
  bool loopback = false;
  sockaddr_storage address{};
};

// The one that has the address `host`.
Result<Interface> find_interface(const std::string& host);
std::vector<Setting> default_settings(const Interface& interface);

}  // namespace troupe::ucx
