// Prints this machine's ceilings as JSON.

#include <cstdio>

#include "tools/bench/machine_limits.hpp"

namespace troupe::bench {
namespace {

Status print_ceilings(std::span<char*> arguments) {
  const CpuOptions options = TROUPE_TRY(parse_options(arguments));
  const Ceilings ceilings = TROUPE_TRY(measure_ceilings(options));
  std::printf(
      R"({"threads": %d, "instruction_set": "%s", "read_bytes_per_second": %.0f, "bf16_flops_per_second": %.0f})"
      "\n",
      options.threads, std::string(to_string(*options.instruction_set)).c_str(), ceilings.read_bytes_per_second,
      ceilings.bf16_flops_per_second);
  return {};
}

}  // namespace
}  // namespace troupe::bench

int main(int argc, char** argv) {
  const troupe::Status status = troupe::bench::print_ceilings(std::span(argv, argc));
  if (!status) std::fprintf(stderr, "%s\n", status.error().message.c_str());
  return status ? 0 : 1;
}
