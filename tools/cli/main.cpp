#include <malloc.h>
#include <sys/resource.h>

#include <iostream>

#include "tools/cli/command_line.hpp"

namespace troupe {
namespace {

int exit_code(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::bad_input:
      return 2;
    case ErrorKind::not_found:
      return 3;
    case ErrorKind::unsupported:
      return 4;
    case ErrorKind::overloaded:
    case ErrorKind::unavailable:
      return 5;
    case ErrorKind::internal:
      break;
  }
  return 1;
}

// Each of malloc's arenas, one a thread, reserves 64 MiB. They would use up a `ulimit -v` and leave nothing for stacks.
void share_one_arena_if_limited() {
  rlimit limit{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread has started yet
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) mallopt(M_ARENA_MAX, 1);
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  troupe::share_one_arena_if_limited();
  const troupe::Status outcome = troupe::cli::run_command_line(argc, argv);
  if (!outcome) std::cerr << "troupe: " << outcome.error().message << '\n';
  std::cout.flush();
  // A node agent's threads are still running, so static objects must not be destroyed under them.
  std::_Exit(outcome ? 0 : troupe::exit_code(outcome.error().kind));
}
