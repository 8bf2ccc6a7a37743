// `troupe plan`: the memory plan and the best sharding, from a config alone.

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cluster/config.hpp"
#include "cluster/spelling.hpp"
#include "cpu/cpu_device.hpp"
#include "engine/scheduler.hpp"
#include "gpu/footprint.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/draft_head_reader.hpp"
#include "model/files/hub.hpp"
#include "model/gpu_sizes.hpp"
#include "model/memory_plan.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/local_commands.hpp"
#include "tools/cli/options.hpp"

namespace troupe::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Hardware {
  const Footprint* footprint = nullptr;
  std::string name;
  int32_t ranks = 1;
  uint64_t rank_bytes = 0;
};

Result<uint64_t> gpu_bytes(std::string kind) {
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  if (is_digit(kind.front()) && !is_digit(kind.back())) return parse_size(kind);
  for (char& letter : kind) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (const auto* known = std::ranges::find(gpu_sizes, kind, &GpuSize::name); known != gpu_sizes.end()) {
    return known->bytes();
  }
  std::vector<std::string_view> names(gpu_sizes.size());
  std::ranges::transform(gpu_sizes, names.begin(), &GpuSize::name);
  return bad_input(printable(kind), " is not one of ", either_of(names), "; give its memory instead, as in 8x80GiB");
}

// "8xH100", "2x96GiB", or "H100" for one.
Result<Hardware> parse_gpus(std::string_view text) {
  Hardware gpus{.footprint = &gpu_footprint()};
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), gpus.ranks);
  std::string_view kind = text.substr(rest - text.data());
  if (kind.starts_with('x') || kind.starts_with('X')) {
    kind.remove_prefix(1);
    if (error != std::errc()) gpus.ranks = 0;
  } else {
    kind = text;
    gpus.ranks = 1;
  }
  if (gpus.ranks < 1 || gpus.ranks > most_planned_ranks || kind.empty()) {
    return bad_input("give from 1 to ", most_planned_ranks, " GPUs and their kind or memory, as in 8xH100 or 2x96GiB");
  }
  gpus.rank_bytes = TROUPE_TRY(gpu_bytes(std::string(kind)));
  gpus.name = concat(gpus.ranks, " x ", printable(kind));
  return gpus;
}

Result<Hardware> read_hardware(const PlanArguments& given) {
  TROUPE_TRY(of_option("--device", choose(given.device, planned_devices)));
  if (given.device == "cuda") {
    if (given.gpus.empty()) return bad_input("say what to plan for: --gpus 8xH100, or --device cpu");
    if (!given.memory.empty()) return bad_input("--memory is for --device cpu; a GPU's size goes as --gpus 2x96GiB");
    return of_option("--gpus", parse_gpus(given.gpus));
  }
  if (!given.gpus.empty()) return bad_input("--gpus does not go with --device cpu");
  const int32_t ranks = given.tensor.value_or(1) * given.pipeline.value_or(1);
  if (ranks > most_planned_ranks) return bad_input("a plan has at most ", most_planned_ranks, " ranks");
  const Result<uint64_t> bytes = given.memory.empty()
                                     ? static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))
                                     : parse_size(given.memory);
  if (!bytes) return bytes.error().within("--memory");
  return Hardware{&cpu_footprint(), concat("CPUs with ", format_size(*bytes)), ranks, *bytes / ranks};
}

Result<Precision> read_precision(const PlanArguments& given) {
  const Quantize weights = TROUPE_TRY(of_option("--quantize", parse_quantize(given.quantize)));
  return Precision{weights, TROUPE_TRY(of_option("--kv-type", parse_kv_type(given.kv_type)))};
}

Json summary_json(const MemoryPlan& plan) {
  return {{"fits", plan.fits()},
          {"tensor_parallel", plan.parallelism.tensor},
          {"pipeline_parallel", plan.parallelism.pipeline},
          {"expert_parallel", plan.parallelism.expert},
          {"weights_bytes", plan.weights_bytes()},
          {"kv_bytes", plan.kv_bytes()},
          {"kv_tokens", plan.kv_tokens},
          {"short_sequence_kv_tokens", plan.short_tokens},
          {"longest_sequence_tokens", plan.longest_tokens}};
}

Json plan_json(const ModelConfig& config, const MemoryPlan& chosen, const std::vector<MemoryPlan>& plans) {
  Json json = summary_json(chosen);
  json["calculated"] = true;
  json["context_tokens"] = config.context_tokens;
  json["kv_blocks"] = chosen.blocks;
  json["rank_capacity_bytes"] = chosen.rank_capacity;
  for (const RankPlan& rank : chosen.ranks) {
    json["ranks"].push_back({{"first_layer", rank.share.layers.first},
                             {"layers", rank.share.layers.count},
                             {"weights_bytes", rank.memory.weights},
                             {"activations_bytes", rank.memory.activations},
                             {"reserve_bytes", rank.memory.reserve},
                             {"kv_bytes", rank.kv_bytes}});
  }
  for (const MemoryPlan& plan : plans) json["shardings"].push_back(summary_json(plan));
  return json;
}

std::string in_thousands(int64_t number) {
  std::string digits = std::to_string(number);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

std::string rank_table(const MemoryPlan& plan) {
  std::vector<Row> rows;
  for (const RankPlan& rank : plan.ranks) {
    const uint64_t used = rank.memory.total() + rank.kv_bytes;
    const uint64_t capacity = plan.rank_capacity;
    rows.push_back(
        {concat(rows.size()), concat(rank.share.layers.first, "-", rank.share.layers.end() - 1),
         format_size(rank.memory.weights), format_size(rank.memory.activations), format_size(rank.memory.reserve),
         format_size(rank.kv_bytes),
         used <= capacity ? format_size(capacity - used) : concat("short by ", format_size(used - capacity))});
  }
  return section({"RANK", "LAYERS", "WEIGHTS", "ACTIVATIONS", "RESERVE", "KV", "UNUSED"}, rows);
}

std::string sharding_table(const MemoryPlan& chosen, const std::vector<MemoryPlan>& plans) {
  std::vector<Row> rows;
  for (const MemoryPlan& plan : plans) {
    const auto [tensor, pipeline, expert] = plan.parallelism;
    const char* verdict = &plan == &chosen ? "recommended" : "";
    rows.push_back({concat(tensor), concat(pipeline), concat(expert), format_size(plan.weights_bytes()),
                    format_size(plan.kv_bytes()), in_thousands(plan.kv_tokens),
                    plan.fits() ? verdict : "does not fit"});
  }
  return section({"TENSOR", "PIPELINE", "EXPERT", "WEIGHTS", "KV", "TOKENS", ""}, rows);
}

void print_plan(const ModelConfig& config, const Hardware& hardware, const MemoryPlan& plan,
                const std::vector<MemoryPlan>& plans) {
  const auto [tensor, pipeline, expert] = plan.parallelism;
  std::cout << config.family << " on " << hardware.name << ", " << format_size(plan.rank_capacity)
            << " a rank. Calculated, not measured; the reserve is an estimate.\n"
            << "tensor_parallel: " << tensor << ", pipeline_parallel: " << pipeline << ", expert_parallel: " << expert
            << '\n'
            << rank_table(plan);
  if (plan.fits()) {
    std::cout << "\nWeights take " << format_size(plan.weights_bytes()) << ". " << format_size(plan.kv_bytes())
              << " of KV holds " << in_thousands(plan.kv_tokens) << " distinct tokens";
    if (plan.short_tokens < plan.kv_tokens) {
      std::cout << " in the longest sequences, whose windowed layers give back old KV, or "
                << in_thousands(plan.short_tokens) << " in short ones";
    }
    std::cout << ".\nOne sequence can have " << in_thousands(plan.longest_tokens) << " of the model's "
              << in_thousands(config.context_tokens) << " tokens.\n";
  }
  if (plans.size() > 1) std::cout << sharding_table(plan, plans);
}

}  // namespace

Status plan_model(const PlanArguments& given) {
  const Hardware hardware = TROUPE_TRY(read_hardware(given));
  const Precision precision = TROUPE_TRY(read_precision(given));
  const std::filesystem::path path = TROUPE_TRY(resolve_config(given.model));
  ModelConfig config = TROUPE_TRY(read_model_config(path));
  config.precision = precision;
  if (!given.draft_head.empty()) {
    const std::filesystem::path head = TROUPE_TRY(resolve_config(given.draft_head));
    TROUPE_TRY(plan_draft_head(head, config));
  }
  const SchedulerConfig worker{
      .context_tokens = config.context_tokens, .max_batch = given.max_batch, .chunk_tokens = given.chunk_tokens};

  std::vector<MemoryPlan> plans;
  const GivenDegrees degrees{given.tensor, given.pipeline, given.expert};
  for (const Parallelism& sharding : TROUPE_TRY(possible_shardings(config, hardware.ranks, degrees))) {
    plans.push_back(
        TROUPE_TRY(plan_memory(config, *hardware.footprint, worker.step_limits(), sharding, hardware.rank_bytes)));
  }
  const MemoryPlan& chosen = recommend(plans);
  if (given.json) {
    std::cout << plan_json(config, chosen, plans).dump(2) << '\n';
  } else {
    print_plan(config, hardware, chosen, plans);
  }
  if (chosen.fits()) return {};
  const bool can_shrink = config.quantised.empty() && precision.weights != Quantize::int4;
  return unsupported("this model does not fit on ", hardware.name, ": a rank needs ",
                     format_size(chosen.fullest_rank_bytes()), " before any KV, and has ",
                     format_size(chosen.rank_capacity), "; give it more memory",
                     can_shrink ? ", or try --quantize" : "");
}

}  // namespace troupe::cli
