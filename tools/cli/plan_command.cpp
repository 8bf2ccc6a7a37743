// `troupe plan`: the memory plan and the best sharding, from a config alone.

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>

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
#include "tools/cli/local_commands.hpp"
#include "tools/cli/options.hpp"
#include "tools/cli/plan_report.hpp"

namespace troupe::cli {
namespace {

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
    print_plan_json(config, chosen, plans);
  } else {
    print_plan(config, hardware.name, chosen, plans);
  }
  if (chosen.fits()) return {};
  const bool can_shrink = config.quantised.empty() && precision.weights != Quantize::int4;
  return unsupported("this model does not fit on ", hardware.name, ": a rank needs ",
                     format_size(chosen.fullest_rank_bytes()), " before any KV, and has ",
                     format_size(chosen.rank_capacity), "; give it more memory",
                     can_shrink ? ", or try --quantize" : "");
}

}  // namespace troupe::cli
