#include "tools/cli/sim/command.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>

#include "sim/autoscaler.hpp"
#include "sim/traffic.hpp"
#include "tools/cli/bench/arguments.hpp"
#include "tools/cli/sim/arguments.hpp"
#include "tools/cli/sim/report.hpp"

namespace troupe::sim {
namespace {

namespace takes = cli::takes;

constexpr int32_t most_workers = 10'000;
constexpr int64_t most_tokens = 1'000'000'000'000;

Status run_sim(const Arguments& given) {
  const bench::Targets targets = TROUPE_TRY(bench::make_targets(
      {.first_token_target = given.first_token_target, .per_token_target = given.per_token_target}));
  const Scenario scenario = TROUPE_TRY(make_scenario(given));
  const Trace trace = TROUPE_TRY(make_traffic(given));
  const Setting setting{scenario, given.model.empty() ? "Llama 3.1 8B" : given.model, given.gpu, targets,
                        ideal_hit_rate(trace, longest_prompt(scenario))};
  const auto autoscale = TROUPE_TRY(make_autoscale(given, scenario, targets.first_token, targets.per_token));
  const auto run = [&](const Scenario& tried) -> Result<Figures> {
    TROUPE_TRY(check_memory(tried, trace));
    if (given.sweep) {
      std::cerr << "Simulating " << tried.prefill_workers << " prefill of " << tried.workers
                << " workers, with a store of " << tried.store_tokens << " tokens\n";
    }
    return Figures(TROUPE_TRY(simulate(tried, trace, autoscale ? autoscaler(*autoscale) : Scaling())), targets);
  };
  const auto print = [&](const auto& result) {
    std::cout << (given.json ? json_report(setting, result) : text_report(setting, result));
  };
  if (given.sweep) {
    const bool varies_split = !given.prefill && scenario.routing.disaggregate != Disaggregate::never;
    print(TROUPE_TRY(sweep(scenario, {!given.store_tokens, varies_split, setting.ideal_hit_rate}, run)));
  } else {
    print(TROUPE_TRY(run(scenario)));
  }
  return {};
}

template <class Number>
CLI::Option* add_count(CLI::App& command, const char* name, Number& number, const char* meaning, int64_t least,
                       int64_t most) {
  return command.add_option(name, number, meaning)->check(CLI::Range(least, most));
}

void add_traffic_options(CLI::App& command, Arguments& given) {
  command.add_option("TRACE", given.trace, "A trace in Mooncake's format")->type_name(takes::file)->required();
  command.option_defaults()->group("The traffic");
  add_count(command, "-n,--requests", given.requests, "Only the trace's first", 1, INT32_MAX);
  add_count(command, "--copies", given.copies, "That many at once, from users who share nothing", 1, 100'000);
  command.add_option("--speed", given.speed, "Divides the trace's times");
  add_count(command, "--shrink", given.shrink, "Divides the trace's lengths", 1, tokens_per_hash);
}

void add_cluster_options(CLI::App& command, Arguments& given) {
  command.option_defaults()->group("The cluster");
  add_count(command, "--workers", given.workers, "Prefill and decode together", 1, most_workers)->required();
  add_count(command, "--prefill", given.prefill, "How many of them only prefill; by default none", 0, most_workers);
  add_count(command, "--kv-tokens", given.kv_tokens, "Of each worker; by default what its GPUs hold", block_tokens,
            most_tokens);
  add_count(command, "--store-tokens", given.store_tokens, "In all stores' memory; by default none", 0, most_tokens);
  add_count(command, "--disk-tokens", given.disk_tokens, "On all stores' disks; by default none", 0, most_tokens);
  add_count(command, "--stores", given.stores, "By default one for every eight workers", 1, max_replicas);
  add_count(command, "--routers", given.routers, "They take requests in turn", 1, max_replicas)->capture_default_str();
  add_count(command, "--max-batch", given.max_batch, "As in a pool", 1, 4096)->capture_default_str();
  add_count(command, "--chunk-tokens", given.chunk_tokens, "As in a pool", 1, 65536)->capture_default_str();
  add_count(command, "--max-queue", given.max_queue, "As in `routing`", 0, INT32_MAX)->capture_default_str();
  command.add_option("--policy", given.policy, "As in `routing`")
      ->type_name(takes::one_of(RoutingPolicy::cost, RoutingPolicy::least_requests))
      ->capture_default_str();
  command.add_option("--disaggregate", given.disaggregate, "As in `routing`")
      ->type_name(takes::one_of(Disaggregate::automatic, Disaggregate::never))
      ->capture_default_str();
}

void add_cost_options(CLI::App& command, Arguments& given) {
  command.option_defaults()->group("The model and the hardware");
  command.add_option("--model", given.model, "A Hugging Face id, a folder or a config.json; by default Llama 3.1 8B")
      ->type_name(takes::model);
  command.add_option("--quantize", given.quantize, "As in cluster.yaml")
      ->type_name(takes::one_of(Quantize::none, Quantize::int4))
      ->capture_default_str();
  command.add_option("--kv-type", given.kv_type, "As in cluster.yaml")
      ->type_name(takes::one_of(KvType::bf16, KvType::int8))
      ->capture_default_str();
  command.add_option("--gpu", given.gpu, "The kind of each rank")
      ->type_name(takes::one_of(gpu_names()))
      ->capture_default_str();
  add_count(command, "--tensor-parallel", given.parallelism.tensor, "As in a pool", 1, 1024);
  add_count(command, "--pipeline-parallel", given.parallelism.pipeline, "As in a pool", 1, 1024);
  add_count(command, "--expert-parallel", given.parallelism.expert, "As in a pool", 1, 1024);
  command.add_option("--tflops", given.tflops, "What one rank reaches; by default 60% of the GPU's peak");
  command.add_option("--memory-bandwidth", given.memory_bandwidth, "Likewise, such as 2.5TB; by default 80%");
  command.add_option("--network-bandwidth", given.network_bandwidth, "Bytes a second, of each worker and store")
      ->capture_default_str();
  command.add_option("--disk-bandwidth", given.disk_bandwidth, "Bytes a second, of each store")->capture_default_str();
}

void add_run_options(CLI::App& command, Arguments& given) {
  command.option_defaults()->group("The run");
  auto* sweeps = command.add_flag("--sweep", given.sweep, "Recommend --prefill and --store-tokens, unless given");
  auto* scales = command.add_flag("--autoscale", given.autoscale, "Move, add and remove workers to meet the targets");
  scales->excludes(sweeps);
  add_count(command, "--min-workers", given.min_workers, "By default --workers", 1, max_replicas)->needs(scales);
  add_count(command, "--max-workers", given.max_workers, "Likewise", 1, max_replicas)->needs(scales);
  command.add_option("--first-token-target", given.first_token_target, "For a good request")->capture_default_str();
  command.add_option("--per-token-target", given.per_token_target, "Likewise")->capture_default_str();
  auto* faults =
      add_count(command, "--faults", given.faults, "A seed for delays, losses, crashes and partitions", 0, INT64_MAX);
  command.add_option("--fault-interval", given.fault_interval, "The mean time between incidents")
      ->capture_default_str()
      ->needs(faults);
  command.add_flag("--json", given.json, "Print one JSON value");
}

}  // namespace

void add_command(CLI::App& app, cli::Action& chosen) {
  const auto given = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("sim", "Replay a trace on a simulated cluster, or size one for it");
  command->group("Measure")->callback([&chosen, given] { chosen = [given] { return run_sim(*given); }; });
  add_traffic_options(*command, *given);
  add_cluster_options(*command, *given);
  add_cost_options(*command, *given);
  add_run_options(*command, *given);
}

}  // namespace troupe::sim
