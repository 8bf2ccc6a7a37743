#include "tools/cli/sim/arguments.hpp"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "cluster/spelling.hpp"
#include "engine/scheduler.hpp"
#include "gpu/footprint.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/hub.hpp"
#include "model/gpu_sizes.hpp"
#include "model/memory_plan.hpp"
#include "sim/timeline.hpp"
#include "sim/traffic.hpp"
#include "tools/cli/options.hpp"

namespace troupe::sim {
namespace {

using cli::of_option;

constexpr int32_t workers_a_store = 8;
constexpr int64_t most_requests = 10'000'000;
constexpr double longest_trace_seconds = 10 * 366 * 86400.0;

// Llama 3.1 8B, of which an H100 holds about 450,000 tokens.
ModelConfig default_model() {
  return {.family = "llama",
          .vocab_size = 128256,
          .hidden_size = 4096,
          .mlp_size = 14336,
          .heads = 32,
          .kv_heads = 8,
          .head_dim = 128,
          .context_tokens = 131072,
          .layer_windows = std::vector<int32_t>(32)};
}

Result<ModelConfig> read_model(const Arguments& given) {
  ModelConfig model = default_model();
  if (!given.model.empty()) {
    const std::filesystem::path path = TROUPE_TRY(resolve_config(given.model));
    model = TROUPE_TRY(read_model_config(path));
  }
  model.precision.weights = TROUPE_TRY(of_option("--quantize", parse_quantize(given.quantize)));
  model.precision.kv = TROUPE_TRY(of_option("--kv-type", parse_kv_type(given.kv_type)));
  TROUPE_TRY(check_parallelism(model, given.parallelism));
  return model;
}

Result<double> read_bandwidth(const char* option, std::string_view text) {
  if (text.ends_with("/s")) text.remove_suffix(2);
  if (text.ends_with("Mb") || text.ends_with("Gb") || text.ends_with("Tb")) {
    return bad_input(option, ": is in bytes a second; for 100 Gb/s, write 12.5GB");
  }
  const uint64_t bytes = TROUPE_TRY(of_option(option, parse_size(text)));
  if (bytes < 10'000'000) return bad_input(option, ": must be at least 10MB, which is bytes a second");
  return static_cast<double>(bytes);
}

// Null for "none".
Result<const GpuSize*> find_gpu(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (name == "NONE") return nullptr;
  if (const auto* known = std::ranges::find(gpu_sizes, name, &GpuSize::name); known != gpu_sizes.end()) return known;
  return bad_input("--gpu: ", printable(name), " is not one of ", either_of(gpu_names()));
}

Result<Hardware> read_hardware(const Arguments& given, const GpuSize* gpu) {
  const auto* speed = std::ranges::find(gpu_speeds, gpu == nullptr ? "" : gpu->name, &GpuSpeed::name);
  const bool is_known = speed != gpu_speeds.end();
  if (!is_known && (!given.tflops || given.memory_bandwidth.empty())) {
    return bad_input("--gpu ", given.gpu, " has no known speed; give --tflops and --memory-bandwidth");
  }
  Hardware hardware = is_known ? speed->hardware() : Hardware{.is_gpu = gpu != nullptr};
  if (given.tflops) {
    if (!(*given.tflops >= 1e-3 && *given.tflops <= 1e6)) return bad_input("--tflops: must be from 0.001 to 1000000");
    hardware.flops_per_second = *given.tflops * 1e12;
  }
  if (!given.memory_bandwidth.empty()) {
    hardware.memory_bytes_per_second = TROUPE_TRY(read_bandwidth("--memory-bandwidth", given.memory_bandwidth));
  }
  hardware.network_bytes_per_second = TROUPE_TRY(read_bandwidth("--network-bandwidth", given.network_bandwidth));
  hardware.disk_bytes_per_second = TROUPE_TRY(read_bandwidth("--disk-bandwidth", given.disk_bandwidth));
  if (!is_known) hardware.rank_link_bytes_per_second = hardware.network_bytes_per_second;
  return hardware;
}

Result<int64_t> planned_kv_tokens(const Scenario& scenario, const GpuSize* gpu) {
  if (gpu == nullptr) return bad_input("--gpu none needs --kv-tokens");
  const SchedulerConfig worker{.context_tokens = scenario.model.context_tokens,
                               .max_batch = scenario.max_batch,
                               .chunk_tokens = scenario.chunk_tokens};
  const MemoryPlan plan = TROUPE_TRY(
      plan_memory(scenario.model, gpu_footprint(), worker.step_limits(), scenario.parallelism, gpu->bytes()));
  if (plan.fits()) return plan.blocks / std::ssize(kv_layout(scenario.model).groups) * block_tokens;
  return unsupported("this model does not fit on a worker of ", scenario.parallelism.ranks(), " x ", gpu->name,
                     "; `troupe plan` finds a --tensor-parallel and --pipeline-parallel that do");
}

// Only a warning, since a run may ask what more memory would give.
void warn_unless_it_fits(const Scenario& scenario, const GpuSize* gpu) {
  const Result<int64_t> planned = planned_kv_tokens(scenario, gpu);
  if (!planned) {
    std::cerr << "Warning: " << planned.error().message << '\n';
  } else if (*planned < scenario.kv_tokens) {
    std::cerr << "Warning: such a worker has room for only " << *planned << " tokens of KV\n";
  }
}

Status read_stores(const Arguments& given, Scenario& scenario) {
  scenario.stores = given.stores.value_or(divide_up(given.workers, workers_a_store));
  scenario.store_tokens = given.store_tokens.value_or(0);
  scenario.disk_tokens = given.disk_tokens;
  if (given.disk_tokens > 0 && scenario.store_tokens == 0) {
    return bad_input("--disk-tokens needs --store-tokens, since blocks reach a store's disk through its memory");
  }
  for (const auto& [option, tokens] :
       {std::pair("--store-tokens", scenario.store_tokens), std::pair("--disk-tokens", scenario.disk_tokens)}) {
    if (tokens > 0 && tokens / scenario.stores < block_tokens) {
      return bad_input(option, ": must be 0, or a block of ", block_tokens, " tokens for each store at least");
    }
  }
  return {};
}

Result<Faults> read_faults(const Arguments& given) {
  const Duration interval = TROUPE_TRY(of_option("--fault-interval", parse_duration(given.fault_interval)));
  if (interval < std::chrono::milliseconds(100)) return bad_input("--fault-interval: must be at least 100ms");
  return Faults{.seed = static_cast<uint64_t>(*given.faults), .mean_interval = interval};
}

}  // namespace

std::vector<std::string_view> gpu_names() {
  std::vector<std::string_view> names(gpu_sizes.size());
  std::ranges::transform(gpu_sizes, names.begin(), &GpuSize::name);
  names.emplace_back("none");
  return names;
}

Result<Trace> make_traffic(const Arguments& given) {
  if (!(given.speed >= 1e-3 && given.speed <= 1e6)) return bad_input("--speed: must be from 0.001 to 1000000");
  Trace trace = TROUPE_TRY(read_trace(given.trace));
  if (given.requests && *given.requests < std::ssize(trace)) trace.resize(*given.requests);
  if (std::ssize(trace) * given.copies > most_requests) {
    return bad_input("a run has at most ", most_requests, " requests; lower --copies, or give -n");
  }
  if (to_seconds(trace.back().arrival) / given.speed > longest_trace_seconds) {
    return bad_input(given.trace, " would last over ten years; its timestamps must be milliseconds");
  }
  return multiplied(trace, given.copies, given.speed);
}

Result<Scenario> make_scenario(const Arguments& given) {
  if (given.prefill >= given.workers) {
    return bad_input("--prefill: must be fewer than the ", given.workers, " of --workers, so that one decodes");
  }
  Scenario scenario{.parallelism = given.parallelism,
                    .routing = {.max_queue = given.max_queue},
                    .routers = given.routers,
                    .workers = given.workers,
                    .prefill_workers = given.prefill.value_or(0),
                    .max_batch = given.max_batch,
                    .chunk_tokens = given.chunk_tokens,
                    .shrink = given.shrink};
  scenario.routing.policy = TROUPE_TRY(of_option("--policy", parse_routing_policy(given.policy)));
  scenario.routing.disaggregate = TROUPE_TRY(of_option("--disaggregate", parse_disaggregate(given.disaggregate)));
  const GpuSize* gpu = TROUPE_TRY(find_gpu(given.gpu));
  scenario.hardware = TROUPE_TRY(read_hardware(given, gpu));
  scenario.model = TROUPE_TRY(read_model(given));
  scenario.kv_tokens = given.kv_tokens ? *given.kv_tokens : TROUPE_TRY(planned_kv_tokens(scenario, gpu));
  if (given.kv_tokens && gpu != nullptr) warn_unless_it_fits(scenario, gpu);
  TROUPE_TRY(read_stores(given, scenario));
  if (given.faults) scenario.faults = TROUPE_TRY(read_faults(given));
  return scenario;
}

Result<std::optional<AutoscaleConfig>> make_autoscale(const Arguments& given, const Scenario& scenario,
                                                      double first_token_seconds, double per_token_seconds) {
  if (!given.autoscale) return std::optional<AutoscaleConfig>();
  AutoscaleConfig config{
      .first_token = from_seconds(first_token_seconds),
      .per_token = from_seconds(per_token_seconds),
      .workers = {given.min_workers.value_or(given.workers), given.max_workers.value_or(given.workers)}};
  if (config.workers.least > given.workers || config.workers.most < given.workers || given.workers > max_replicas) {
    return bad_input("--workers must lie between --min-workers and --max-workers, and be at most ", max_replicas);
  }
  if (scenario.routing.disaggregate == Disaggregate::always && config.workers.most > 1) config.prefill.least = 1;
  if (scenario.routing.disaggregate == Disaggregate::never) config.prefill.most = scenario.prefill_workers;
  return std::optional(config);
}

int64_t longest_prompt(const Scenario& scenario) {
  const SchedulerConfig worker{
      .layout = kv_layout(scenario.model),
      .blocks = static_cast<int32_t>(std::min<int64_t>(
          INT32_MAX, scenario.kv_tokens / block_tokens * std::ssize(kv_layout(scenario.model).groups))),
      .context_tokens = scenario.model.context_tokens,
      .max_batch = scenario.max_batch,
      .chunk_tokens = scenario.chunk_tokens};
  return int64_t{worker.sequence_tokens() - 1} * scenario.shrink;
}

Status check_memory(const Scenario& scenario, const Trace& trace) {
  // Rough sizes: of an empty slot, and of a block in its holder's indexes and in one router's.
  constexpr double worker_slot_bytes = 110;
  constexpr double store_slot_bytes = 40;
  constexpr double index_bytes = 250;
  constexpr double view_bytes = 50;
  const double blocks_a_token = static_cast<double>(kv_layout(scenario.model).groups.size()) / block_tokens;
  const double on_workers = static_cast<double>(scenario.kv_tokens) * scenario.workers;
  const auto in_stores = static_cast<double>(std::max(scenario.store_tokens, scenario.disk_tokens));
  double sent = 0;
  for (const TraceRequest& request : trace)
    sent += 1.0 * (request.prompt_tokens + request.reply_tokens) / scenario.shrink;

  const double slots =
      (on_workers * worker_slot_bytes) + (static_cast<double>(scenario.store_tokens) * store_slot_bytes);
  const double held = std::min(sent, on_workers) + std::min(sent, in_stores);
  const double needed = blocks_a_token * (slots + (held * (index_bytes + (view_bytes * scenario.routers))));
  const auto present = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (needed > static_cast<double>(present)) {
    return unsupported("simulating that many blocks would take about ", format_size(static_cast<uint64_t>(needed)),
                       ", and this machine has ", format_size(present), "; use fewer workers or tokens");
  }
  const double largest = std::max(static_cast<double>(scenario.kv_tokens), in_stores / scenario.stores);
  if (blocks_a_token * largest > INT32_MAX) return unsupported("a worker or store has at most ", INT32_MAX, " blocks");
  return {};
}

}  // namespace troupe::sim
