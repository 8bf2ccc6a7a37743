#include "tools/cli/bench/report.hpp"

namespace troupe::bench {
namespace {

using cli::percent;
using cli::rounded;
using cli::Row;

Row latency_row(const char* name, const Distribution& times, bool weighted = false) {
  if (times.size() == 0) return {name, "-", "-", "-", "-", "-"};
  Row row{name};
  for (const double share : {0.5, 0.9, 0.99, 1.0}) {
    row.push_back(rounded(1000 * (weighted ? times.weighted_quantile(share) : times.quantile(share))));
  }
  row.push_back(rounded(1000 * (weighted ? times.weighted_mean() : times.mean())));
  return row;
}

ReportTable setting(const Report& report) {
  const Summary& summary = report.summary;
  const std::string unfinished = summary.unfinished > 0 ? concat(", ", summary.unfinished, " unfinished") : "";
  return {.rows = {{"Server", report.plan.server.url + path_of(report.plan.style.api)},
                   {"Model", report.plan.style.model},
                   {"Workload", concat(report.plan.workload.description, "; seed ", report.plan.pacing.seed)},
                   {"Load", describe_load(report.plan.pacing)},
                   {"Requests", concat(summary.completed, " completed, ", summary.failed, " failed", unfinished, " in ",
                                       rounded(report.run.seconds), " s")}}};
}

ReportTable latencies(const Summary& summary) {
  return {{"Milliseconds", "p50", "p90", "p99", "max", "mean"},
          {latency_row("Time to first token", summary.first_token), latency_row("Time per token", summary.per_token),
           latency_row("Gap between chunks", summary.gaps), latency_row("Gap, weighted by time", summary.gaps, true),
           latency_row("Whole request", summary.whole_request)}};
}

ReportTable rates(const Report& report) {
  const Summary& summary = report.summary;
  const auto rate = [&](int64_t count) { return rounded(report.per_second(count)); };
  ReportTable table{
      .rows = {{"Throughput", concat(rate(summary.completed), " requests/s, ", rate(summary.output_tokens),
                                     " output tokens/s, ", rate(summary.prompt_tokens), " prompt tokens/s")},
               {"Goodput",
                concat(rate(summary.good), " requests/s, ", rate(summary.good_output_tokens), " output tokens/s")},
               {"Within targets",
                concat(percent(summary.good_share()), " (first token in ", report.targets.first_token * 1000,
                       " ms, then ", report.targets.per_token * 1000, " ms a token)")},
               {"Cache hits", summary.hit_rate()
                                  ? concat(percent(summary.hit_rate()), " of ", summary.prompt_tokens, " prompt tokens")
                                  : "not reported"}}};
  if (summary.acceptance()) {
    table.rows.push_back({"Drafts accepted", concat(percent(summary.acceptance()), " of ", summary.drafted_tokens)});
  }
  return table;
}

}  // namespace

std::string describe_load(const Pacing& pacing) {
  if (pacing.is_closed()) return concat("closed loop, ", pacing.concurrency, " at a time");
  if (!pacing.rate) return "the trace's own arrivals";
  return concat(*pacing.rate, " arrivals a second, ", pacing.steady ? "evenly spaced" : "at random");
}

std::vector<ReportTable> report_tables(const Report& report) {
  std::vector<ReportTable> tables{setting(report), latencies(report.summary), rates(report)};
  if (report.summary.failed == 0) return tables;
  tables.push_back({{"Failure", "Count", "The first said"}});
  for (const auto& [kind, alike] : report.summary.failures) {
    tables.back().rows.push_back({kind, concat(alike.count), alike.example});
  }
  return tables;
}

std::string text_report(const Report& report) {
  std::string text;
  for (const ReportTable& table : report_tables(report)) {
    text += table.headings.empty() ? (text.empty() ? "" : "\n") + cli::aligned(table.rows)
                                   : cli::section(table.headings, table.rows);
  }
  if (!report.summary.notes.empty()) text += '\n';
  for (const std::string& note : report.summary.notes) text += note + '\n';
  return text;
}

}  // namespace troupe::bench
