// UCX's log lines go to spdlog, not to standard output.
#pragma once

#include <string>
#include <vector>

namespace troupe::ucx {

void send_ucx_log_to_spdlog();

// While one lives, this thread's UCX errors are held back, so that a failure can be told in one line. Those that are
// not taken are logged as warnings.
class HeldErrors {
 public:
  HeldErrors();
  ~HeldErrors();
  HeldErrors(const HeldErrors&) = delete;
  HeldErrors& operator=(const HeldErrors&) = delete;

  // Drops them all, and gives the first, which names the cause.
  std::string take_cause(std::string otherwise);

 private:
  std::vector<std::string> lines_;
};

}  // namespace troupe::ucx
