#include "base/units.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/sim/report.hpp"

namespace troupe::sim {
namespace {

using bench::Distribution;
using cli::decimal;
using cli::percent;
using cli::rounded;
using cli::Row;

constexpr double acceptable_good_share = 0.9;

std::string milliseconds(const Distribution& times, std::optional<double> share) {
  return times.size() == 0 ? "-" : rounded(1000 * (share ? times.quantile(*share) : times.mean()));
}

std::string size_of(const Scenario& scenario, int64_t tokens) {
  const KvLayout layout = kv_layout(scenario.model);
  return format_size(tokens / block_tokens * layout.groups.size() * layout.block_bytes());
}

std::string amount(const Scenario& scenario, int64_t tokens) {
  return concat(tokens, " tokens (", size_of(scenario, tokens), ")");
}

std::string split(const Scenario& scenario, int32_t prefill) {
  if (prefill == 0) return "every worker does both phases";
  return concat(prefill, " prefill and ", scenario.workers - prefill, " decode");
}

std::string store(const Scenario& scenario, int64_t tokens) {
  if (tokens == 0) return "none";
  return concat(amount(scenario, tokens), " in memory",
                scenario.disk_tokens > 0 ? concat(" and ", amount(scenario, scenario.disk_tokens), " on disk") : "",
                scenario.stores > 1 ? concat(", over ", scenario.stores, " stores") : "");
}

std::vector<Row> setting_rows(const Setting& setting) {
  const Scenario& scenario = setting.scenario;
  const Hardware& hardware = scenario.hardware;
  return {
      {"Model", setting.model},
      {"Workers", concat(scenario.workers, ", each ", scenario.parallelism.ranks(), " x ",
                         hardware.is_gpu ? setting.gpu : "CPU", " with KV for ", amount(scenario, scenario.kv_tokens))},
      {"Rates", concat(hardware.flops_per_second / 1e12, " TFLOP/s, ", hardware.memory_bytes_per_second / 1e9,
                       " GB/s from memory, ", hardware.network_bytes_per_second / 1e9, " GB/s over the network")},
      {"Targets", concat("first token in ", setting.targets.first_token * 1000, " ms, then ",
                         setting.targets.per_token * 1000, " ms a token")}};
}

std::string heading(const std::vector<Row>& rows) {
  return "Simulated, not measured.\n\n" + cli::aligned(rows);
}

Row latency_row(const char* name, const Distribution& times) {
  Row row{name};
  for (const double share : {0.5, 0.9, 0.99, 1.0}) row.push_back(milliseconds(times, share));
  row.push_back(milliseconds(times, std::nullopt));
  return row;
}

std::vector<Row> failure_rows(const Figures& figures) {
  std::vector<Row> rows;
  rows.reserve(figures.failures.size());
  for (const auto& [kind, alike] : figures.failures) {
    rows.push_back({"Failed", concat(alike.count, " ", kind, ", such as: ", alike.example)});
  }
  return rows;
}

std::vector<Row> result_rows(const Setting& setting, const Figures& figures) {
  const auto rate = [&](int64_t count) { return rounded(figures.per_second(count)); };
  const auto part = [&](int64_t tokens) { return percent(figures.share_of_prompts(tokens)); };
  const Reuse& reused = figures.reused;
  std::vector<Row> rows{
      {"Throughput", concat(rate(figures.completed), " requests/s, ", rate(figures.output_tokens), " output tokens/s, ",
                            rate(figures.prompt_tokens), " prompt tokens/s")},
      {"Within targets", percent(figures.good_share())},
      {"Cache hits", concat(percent(figures.hit_rate()), " of ", figures.prompt_tokens,
                            " prompt tokens; the trace's ideal is ", percent(setting.ideal_hit_rate))},
      {"Found in", concat("worker ", part(reused.worker), ", peer ", part(reused.peer), ", memory ",
                          part(reused.memory), ", disk ", part(reused.disk))},
      {"Busy", concat("prefill ", percent(figures.prefill_busy), ", decode ", percent(figures.decode_busy))},
      {"Preemptions", concat(figures.preemptions)}};
  if (const auto& faults = setting.scenario.faults) {
    rows.push_back({"Faults", concat("seed ", faults->seed, ": ", figures.incidents, " incidents, ", figures.hung_up,
                                     " hang-ups, ", figures.tally.failovers, " failovers, ", figures.tally.moves,
                                     " moves, ", figures.tally.recomputed_tokens, " tokens recomputed")});
  } else if (figures.tally.recomputed_tokens > 0) {
    rows.push_back({"Recomputed", concat(figures.tally.recomputed_tokens, " tokens whose transfer took too long")});
  }
  if (!figures.scaling.empty()) rows.push_back({"Mean workers", decimal(figures.mean_workers, 1)});
  std::ranges::move(failure_rows(figures), std::back_inserter(rows));
  return rows;
}

std::string scaling_section(const ScalingLog& log) {
  std::vector<Row> rows;
  rows.reserve(log.size());
  for (const auto& [at, step] : log) {
    rows.push_back({decimal(to_seconds(at), 0), concat(step.to.prefill), concat(step.to.decode), step.reason});
  }
  return cli::section({"SECOND", "PREFILL", "DECODE", "BECAUSE"}, rows);
}

Row trial_row(const Scenario& scenario, const Trial& trial) {
  const Figures& figures = trial.figures;
  return {concat(trial.prefill_workers),
          concat(scenario.workers - trial.prefill_workers),
          size_of(scenario, trial.store_tokens),
          percent(figures.hit_rate()),
          milliseconds(figures.first_token, 0.9),
          milliseconds(figures.per_token, 0.9),
          milliseconds(figures.whole_request, std::nullopt),
          concat(figures.failed),
          percent(figures.good_share())};
}

}  // namespace

std::string text_report(const Setting& setting, const Figures& figures) {
  const Scenario& scenario = setting.scenario;
  std::vector<Row> rows = setting_rows(setting);
  rows.push_back({"Split", split(scenario, scenario.prefill_workers)});
  rows.push_back({"Store", store(scenario, scenario.store_tokens)});
  rows.push_back({"Requests", concat(figures.completed, " completed, ", figures.failed, " failed in ",
                                     rounded(figures.seconds), " s")});
  const std::vector<Row> latencies{latency_row("Time to first token", figures.first_token),
                                   latency_row("Time per token", figures.per_token),
                                   latency_row("Whole request", figures.whole_request)};
  return concat(heading(rows), cli::section({"Milliseconds", "p50", "p90", "p99", "max", "mean"}, latencies), '\n',
                cli::aligned(result_rows(setting, figures)), scaling_section(figures.scaling));
}

std::string text_report(const Setting& setting, const Sweep& sweep) {
  const Scenario& scenario = setting.scenario;
  std::vector<Row> rows;
  rows.reserve(sweep.trials.size());
  for (const Trial& trial : sweep.trials) rows.push_back(trial_row(scenario, trial));
  rows[sweep.recommended].emplace_back("recommended");
  const Row headings{"PREFILL",   "DECODE",  "STORE",  "HITS",      "FIRST TOKEN",
                     "PER TOKEN", "REQUEST", "FAILED", "IN TARGETS"};

  const Trial& best = sweep.trials[sweep.recommended];
  const auto fitting = static_cast<double>(best.figures.completed + best.figures.failed - best.figures.too_long);
  const bool suffices = static_cast<double>(best.figures.good) >= acceptable_good_share * fitting;
  return concat(heading(setting_rows(setting)), cli::section(headings, rows),
                "\nMilliseconds: p90 to the first token and per token, and the mean request. The trace's ideal is ",
                percent(setting.ideal_hit_rate), " hits.\n\nRecommended split: ", split(scenario, best.prefill_workers),
                "\nRecommended store: ", store(scenario, best.store_tokens), '\n',
                cli::aligned(failure_rows(best.figures)),
                suffices ? ""
                         : concat("Even so, only ", percent(best.figures.good_share()),
                                  " of requests are within the targets; try more or larger workers.\n"));
}

}  // namespace troupe::sim
