#pragma once

#include <functional>

#include "tools/cli/bench/pacing.hpp"
#include "tools/cli/bench/progress.hpp"
#include "tools/cli/bench/record.hpp"
#include "tools/cli/bench/request.hpp"
#include "tools/cli/bench/workload.hpp"
#include "tools/cli/client/server.hpp"

namespace troupe::bench {

struct Plan {
  cli::Server server;
  RequestStyle style;
  Workload workload;
  Pacing pacing;
  bool keeps_text = false;
};

// One short request, which also finds out early whether the server takes the plan's requests at all.
Status warm_up(Plan plan);

// `keep_going` is asked ten times a second. If it says no, the open requests are left unfinished.
Run drive(const Plan& plan, const std::function<bool(const Progress&)>& keep_going);

}  // namespace troupe::bench
