#pragma once

#include <string>
#include <vector>

#include "base/error.hpp"

namespace troupe {

// What UCX would offer a worker, under Troupe's settings and the user's.
struct UcxSurvey {
  std::string interface;
  std::vector<std::string> transports;  // as UCX names them
  bool has_rdma = false;
  bool reaches_gpus = false;
};

// Of the library that is loaded.
std::string ucx_version();
// For a node at `host`. Nothing listens or connects.
Result<UcxSurvey> survey_ucx(const std::string& host);

}  // namespace troupe
