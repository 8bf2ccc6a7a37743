#include <nlohmann/json.hpp>

#include "tools/cli/admin/answer.hpp"
#include "tools/cli/bench/json_figures.hpp"
#include "tools/cli/sim/report.hpp"

namespace troupe::sim {
namespace {

using bench::or_null;

Json trial_json(const Setting& setting, const Trial& trial) {
  const Scenario& scenario = setting.scenario;
  const Figures& figures = trial.figures;
  Json json;
  json["simulated"] = true;
  json["hit_rate"] = figures.hit_rate();
  json["ideal_hit_rate"] = setting.ideal_hit_rate;
  json["cluster"] = {{"prefill", trial.prefill_workers},   {"decode", scenario.workers - trial.prefill_workers},
                     {"kv_tokens", scenario.kv_tokens},    {"stores", trial.store_tokens > 0 ? scenario.stores : 0},
                     {"store_tokens", trial.store_tokens}, {"disk_tokens", scenario.disk_tokens}};
  json["seconds"] = figures.seconds;
  json["requests"] = {{"completed", figures.completed}, {"failed", figures.failed}, {"hung_up", figures.hung_up}};
  json["failures"] = Json::array();
  for (const auto& [kind, alike] : figures.failures) {
    json["failures"].push_back({{"kind", kind}, {"count", alike.count}, {"example", alike.example}});
  }
  json["tokens"] = {{"prompt", figures.prompt_tokens},
                    {"cached", figures.reused.total()},
                    {"output", figures.output_tokens},
                    {"pulled", figures.tally.pulled_tokens},
                    {"recomputed", figures.tally.recomputed_tokens}};
  json["tiers"] = {{"worker", figures.reused.worker},
                   {"peer", figures.reused.peer},
                   {"memory", figures.reused.memory},
                   {"disk", figures.reused.disk}};
  json["first_token_ms"] = latency_json(figures.first_token);
  json["per_token_ms"] = latency_json(figures.per_token);
  json["request_ms"] = latency_json(figures.whole_request);
  json["throughput"] = {{"requests_per_second", figures.per_second(figures.completed)},
                        {"prompt_tokens_per_second", figures.per_second(figures.prompt_tokens)},
                        {"output_tokens_per_second", figures.per_second(figures.output_tokens)}};
  json["goodput"] = {{"requests_per_second", figures.per_second(figures.good)}, {"share", figures.good_share()}};
  json["busy"] = {{"prefill", or_null(figures.prefill_busy)}, {"decode", or_null(figures.decode_busy)}};
  json["counts"] = {{"steps", figures.steps},
                    {"preemptions", figures.preemptions},
                    {"incidents", figures.incidents},
                    {"failovers", figures.tally.failovers},
                    {"moves", figures.tally.moves}};
  json["mean_workers"] = figures.mean_workers;
  json["scaling"] = Json::array();
  for (const auto& [at, step] : figures.scaling) {
    json["scaling"].push_back({{"seconds", to_seconds(at)},
                               {"prefill", step.to.prefill},
                               {"decode", step.to.decode},
                               {"action", step.action()},
                               {"reason", step.reason}});
  }
  json["simulator"] = {{"cpu_seconds", figures.effort.cpu_seconds},
                       {"routing_seconds", figures.effort.routing_seconds},
                       {"scheduler_seconds", figures.effort.scheduler_seconds}};
  return json;
}

}  // namespace

std::string json_report(const Setting& setting, const Figures& figures) {
  return cli::json_line(
      trial_json(setting, {setting.scenario.prefill_workers, setting.scenario.store_tokens, figures}));
}

std::string json_report(const Setting& setting, const Sweep& sweep) {
  Json json = trial_json(setting, sweep.trials[sweep.recommended]);
  for (const Trial& trial : sweep.trials) json["trials"].push_back(trial_json(setting, trial));
  return cli::json_line(json);
}

}  // namespace troupe::sim
