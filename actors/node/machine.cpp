#include "actors/node/machine.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/units.hpp"

namespace troupe {
namespace {

uint64_t available_memory() {
  std::ifstream meminfo("/proc/meminfo");
  std::string word;
  while (meminfo >> word && word != "MemAvailable:") {
  }
  uint64_t kibibytes = 0;
  return meminfo >> kibibytes ? kibibytes * KiB : UINT64_MAX;
}

// A group is held to the smallest limit on its way to the root.
uint64_t control_group_limit() {
  constexpr std::string_view unified = "0::/";
  std::ifstream groups("/proc/self/cgroup");
  std::string line;
  while (std::getline(groups, line) && !line.starts_with(unified)) {
  }
  std::filesystem::path group = "/sys/fs/cgroup";
  uint64_t smallest = UINT64_MAX;
  for (const auto& name : std::filesystem::path(".") / line.substr(std::min(line.size(), unified.size()))) {
    group /= name;
    if (uint64_t limit = 0; std::ifstream(group / "memory.max") >> limit) smallest = std::min(smallest, limit);
  }
  return smallest;
}

}  // namespace

Machine Machine::probe() {
  Machine machine{.memory_bytes = std::min(available_memory(), control_group_limit())};
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int32_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) machine.cores.push_back(core);
  }
  return machine;
}

Result<uint64_t> spare_address_space() {
  constexpr uint64_t libraries_and_stacks = 512 * MiB;
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
  if (limit.rlim_cur >= libraries_and_stacks) return limit.rlim_cur - libraries_and_stacks;
  return unavailable("not enough memory: `ulimit -v` allows a process ", format_size(limit.rlim_cur),
                     ", and each needs ", format_size(libraries_and_stacks), " beside the model and its KV");
}

}  // namespace troupe
