#pragma once

#include <optional>
#include <string>

#include "base/error.hpp"

namespace troupe::cli {

struct DoctorArguments {
  std::optional<std::string> node;
  bool fabric_only = false;
  bool json = false;
  std::string timeout = "1m";
};

// `file` is what -f gave, or empty. Prints every finding, and then fails if any is a problem.
Status run_doctor(const std::string& file, const DoctorArguments& given);

}  // namespace troupe::cli
