#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/scenario.hpp"
#include "sim/trace.hpp"

namespace troupe::sim {

// As typed. docs/simulator.md says what each means.
struct Arguments {
  std::string trace;
  std::optional<int32_t> requests;
  int32_t copies = 1;
  double speed = 1;
  int32_t shrink = 1;

  int32_t workers = 0;
  std::optional<int32_t> prefill;
  std::optional<int64_t> kv_tokens;
  std::optional<int64_t> store_tokens;
  int64_t disk_tokens = 0;
  std::optional<int32_t> stores;
  int32_t routers = 1;
  int32_t max_batch = PoolConfig().max_batch;
  int32_t chunk_tokens = PoolConfig().chunk_tokens;
  int32_t max_queue = RoutingConfig().max_queue;
  std::string policy = "cost";
  std::string disaggregate = "auto";

  std::string model;
  std::string quantize = "none";
  std::string kv_type = "bf16";
  Parallelism parallelism;
  std::string gpu = "H100";
  std::optional<double> tflops;
  std::string memory_bandwidth;
  std::string network_bandwidth = "25GB";
  std::string disk_bandwidth = "5GB";

  std::optional<int64_t> faults;
  std::string fault_interval = "1m";
  bool sweep = false;
  bool autoscale = false;
  std::optional<int32_t> min_workers;
  std::optional<int32_t> max_workers;
  std::string first_token_target = "2s";
  std::string per_token_target = "100ms";
  bool json = false;
};

// What --gpu takes.
std::vector<std::string_view> gpu_names();

Result<Trace> make_traffic(const Arguments& given);
Result<Scenario> make_scenario(const Arguments& given);
// Null without --autoscale.
Result<std::optional<AutoscaleConfig>> make_autoscale(const Arguments& given, const Scenario& scenario,
                                                      double first_token_seconds, double per_token_seconds);
// In the trace's own lengths.
int64_t longest_prompt(const Scenario& scenario);
// Refuses a cluster whose blocks are too many to keep track of on this machine.
Status check_memory(const Scenario& scenario, const Trace& trace);

}  // namespace troupe::sim
