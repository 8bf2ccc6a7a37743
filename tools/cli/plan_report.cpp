#include "tools/cli/plan_report.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "text/json_parser.hpp"
#include "tools/cli/admin/layout.hpp"

namespace troupe::cli {
namespace {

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

}  // namespace

void print_plan(const ModelConfig& config, const std::string& hardware, const MemoryPlan& chosen,
                const std::vector<MemoryPlan>& plans) {
  const auto [tensor, pipeline, expert] = chosen.parallelism;
  std::cout << config.family << " on " << hardware << ", " << format_size(chosen.rank_capacity)
            << " a rank. Calculated, not measured; the reserve is an estimate.\n"
            << "tensor_parallel: " << tensor << ", pipeline_parallel: " << pipeline << ", expert_parallel: " << expert
            << '\n'
            << rank_table(chosen);
  if (chosen.fits()) {
    std::cout << "\nWeights take " << format_size(chosen.weights_bytes()) << ". " << format_size(chosen.kv_bytes())
              << " of KV holds " << in_thousands(chosen.kv_tokens) << " distinct tokens";
    if (chosen.short_tokens < chosen.kv_tokens) {
      std::cout << " in the longest sequences, whose windowed layers give back old KV, or "
                << in_thousands(chosen.short_tokens) << " in short ones";
    }
    std::cout << ".\nOne sequence can have " << in_thousands(chosen.longest_tokens) << " of the model's "
              << in_thousands(config.context_tokens) << " tokens.\n";
  }
  if (plans.size() > 1) std::cout << sharding_table(chosen, plans);
}

void print_plan_json(const ModelConfig& config, const MemoryPlan& chosen, const std::vector<MemoryPlan>& plans) {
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
  std::cout << json.dump(2) << '\n';
}

}  // namespace troupe::cli
