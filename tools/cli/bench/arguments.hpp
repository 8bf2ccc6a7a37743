#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/cli/bench/driver.hpp"
#include "tools/cli/bench/summary.hpp"

namespace troupe::bench {

inline constexpr std::array<std::string_view, 2> api_names = {"chat", "completions"};
inline constexpr std::array<std::string_view, 3> workload_names = {"agents", "long-input", "long-output"};

// As typed. docs/benchmarking.md says what each means.
struct Arguments {
  std::string url;
  std::string model;
  std::string api = "chat";
  std::string api_key;
  std::vector<std::string> headers;
  std::string extra_body = "{}";
  std::string timeout = "10m";

  std::string workload = "agents";
  std::string conversations;
  std::string trace;
  std::optional<int32_t> system_tokens;
  std::optional<int32_t> input_tokens;
  std::optional<int32_t> output_tokens;
  std::optional<int32_t> turns;
  int32_t shrink = 1;
  uint64_t seed = 1;

  std::optional<int64_t> concurrency;
  std::optional<double> rate;
  bool steady = false;
  double speed = 1;
  std::optional<int64_t> sessions;
  std::string duration;
  std::string think_time = "0";
  bool no_warm_up = false;

  std::string first_token_target = "2s";
  std::string per_token_target = "100ms";
  bool json = false;
  std::string html;
  std::string records;
};

// Reads the workload's file and asks the server nothing, so the model may be left empty.
Result<Plan> make_plan(const Arguments& given);
Result<Targets> make_targets(const Arguments& given);

}  // namespace troupe::bench
