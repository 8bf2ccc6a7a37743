#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/cli/admin/answer.hpp"
#include "tools/cli/bench/json_figures.hpp"
#include "tools/cli/bench/report.hpp"

namespace troupe::bench {
namespace {

double to_microsecond(double seconds) {
  return std::round(seconds * 1e6) / 1e6;
}

Json record_json(const Record& record) {
  constexpr std::array states = {"unfinished", "completed", "failed"};
  Json json = {{"session", record.session},
               {"turn", record.turn},
               {"state", states.at(static_cast<size_t>(record.state))},
               {"due", to_microsecond(record.due)},
               {"sent", to_microsecond(record.sent)},
               {"ended", to_microsecond(record.ended)},
               {"prompt_tokens", or_null(record.usage.prompt_tokens)},
               {"cached_tokens", or_null(record.usage.cached_tokens)},
               {"output_tokens", or_null(record.usage.output_tokens)},
               {"text", record.text}};
  if (record.state == Record::State::failed) {
    json["failure"] = {{"kind", record.failure.kind}, {"message", record.failure.message}};
  }
  Json& chunks = json["chunks"] = Json::array();
  for (const double time : record.chunks) chunks.push_back(to_microsecond(time));
  return json;
}

}  // namespace

std::string json_report(const Report& report) {
  const Summary& summary = report.summary;
  Json failures = Json::array();
  for (const auto& [kind, alike] : summary.failures) {
    failures.push_back({{"kind", kind}, {"count", alike.count}, {"example", alike.example}});
  }
  Json json;
  json["url"] = report.plan.server.url + path_of(report.plan.style.api);
  json["model"] = report.plan.style.model;
  json["workload"] = report.plan.workload.description;
  json["load"] = describe_load(report.plan.pacing);
  json["seed"] = report.plan.pacing.seed;
  json["seconds"] = report.run.seconds;
  json["interrupted"] = report.run.interrupted;
  json["requests"] = {{"completed", summary.completed}, {"failed", summary.failed}, {"unfinished", summary.unfinished}};
  json["failures"] = std::move(failures);
  json["tokens"] = {{"prompt", summary.prompt_tokens},
                    {"cached", or_null(summary.cached_tokens)},
                    {"output", summary.output_tokens},
                    {"drafted", summary.drafted_tokens},
                    {"accepted", summary.accepted_drafts}};
  json["first_token_ms"] = latency_json(summary.first_token);
  json["per_token_ms"] = latency_json(summary.per_token);
  json["gap_ms"] = latency_json(summary.gaps);
  json["weighted_gap_ms"] = latency_json(summary.gaps, true);
  json["request_ms"] = latency_json(summary.whole_request);
  json["throughput"] = {{"requests_per_second", report.per_second(summary.completed)},
                        {"prompt_tokens_per_second", report.per_second(summary.prompt_tokens)},
                        {"output_tokens_per_second", report.per_second(summary.output_tokens)}};
  json["goodput"] = {{"requests_per_second", report.per_second(summary.good)},
                     {"output_tokens_per_second", report.per_second(summary.good_output_tokens)},
                     {"share", or_null(summary.good_share())},
                     {"first_token_target_ms", report.targets.first_token * 1000},
                     {"per_token_target_ms", report.targets.per_token * 1000}};
  json["hit_rate"] = or_null(summary.hit_rate());
  json["draft_acceptance"] = or_null(summary.acceptance());
  json["generator"] = {{"cpu_seconds", report.run.cpu_seconds}, {"monotonic_start", report.run.monotonic_start}};
  json["notes"] = summary.notes;
  return cli::json_line(json);
}

void write_records(const Run& run, std::ostream& out) {
  for (const Record& record : run.records) out << cli::json_line(record_json(record));
}

}  // namespace troupe::bench
