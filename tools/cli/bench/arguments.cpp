#include "tools/cli/bench/arguments.hpp"

#include <algorithm>
#include <array>

#include "cluster/spelling.hpp"
#include "tools/cli/client/http_pool.hpp"
#include "tools/cli/options.hpp"

namespace troupe::bench {
namespace {

using cli::of_option;
using cli::Server;

constexpr int64_t default_concurrency = 4;
constexpr int64_t default_sessions = 16;
constexpr int64_t default_rounds = 2;  // of a closed loop's places
constexpr int32_t recorded_output_tokens = 64;

constexpr std::array<Shape, 3> workload_shapes = {{{1000, 200, 64, 4}, {0, 2000, 16, 1}, {0, 32, 512, 1}}};

Result<double> read_seconds(const char* option, const std::string& text, bool may_be_zero = false) {
  return to_seconds(TROUPE_TRY(cli::read_time(option, text, may_be_zero)));
}

Result<Server> make_server(const Arguments& given) {
  Server server{TROUPE_TRY(of_option("--url", cli::api_root(given.url))), given.headers};
  server.timeout = TROUPE_TRY(cli::read_time("--timeout", given.timeout));
  for (const std::string& header : given.headers) {
    const size_t colon = header.find(':');
    if (colon == 0 || colon == std::string::npos || header.find_first_of("\r\n") != std::string::npos) {
      return bad_input("--header: write one line, as 'Name: value'");
    }
  }
  TROUPE_TRY(add_api_key(server, given.api_key));
  return server;
}

Result<Workload> make_workload(const Arguments& given) {
  if (!given.trace.empty()) {
    sim::Trace trace = TROUPE_TRY(sim::read_trace(given.trace));
    if (given.sessions && *given.sessions < std::ssize(trace)) trace.resize(*given.sessions);
    return trace_workload(std::move(trace), given.shrink, given.seed);
  }
  if (!given.conversations.empty()) {
    return recorded_workload(given.conversations, given.turns.value_or(INT32_MAX),
                             given.output_tokens.value_or(recorded_output_tokens));
  }
  const size_t kind = TROUPE_TRY(of_option("--workload", choose(given.workload, workload_names)));
  const Shape& usual = workload_shapes.at(kind);
  Workload workload = generated_workload(
      {given.system_tokens.value_or(usual.system_tokens), given.input_tokens.value_or(usual.input_tokens),
       given.output_tokens.value_or(usual.output_tokens), given.turns.value_or(usual.turns)},
      given.seed);
  workload.description = concat(workload_names[kind], ": ", workload.description);
  return workload;
}

Result<Pacing> make_pacing(const Arguments& given, const Workload& workload) {
  for (const auto& [option, value] : {std::pair("--rate", given.rate.value_or(1)), std::pair("--speed", given.speed)}) {
    if (!(value >= 1e-3 && value <= 1e6)) return bad_input(option, ": must be from 0.001 to 1000000");
  }
  Pacing pacing{.rate = given.rate, .steady = given.steady, .seed = given.seed};
  pacing.think_seconds = TROUPE_TRY(read_seconds("--think-time", given.think_time, true));
  if (!given.duration.empty()) pacing.seconds = TROUPE_TRY(read_seconds("--duration", given.duration));
  if (!given.rate && !given.concurrency) {
    for (const Duration arrival : workload.arrivals) pacing.arrivals.push_back(to_seconds(arrival) / given.speed);
  }

  const int64_t allowed = cli::allow_connections();
  pacing.concurrency = given.concurrency.value_or(pacing.is_closed() ? default_concurrency : allowed);
  if (pacing.concurrency > allowed) {
    return bad_input("--concurrency: the limit on open files allows ", allowed, " connections; raise `ulimit -n`");
  }
  const int64_t usual = std::max(default_sessions, pacing.is_closed() ? default_rounds * pacing.concurrency : 0);
  pacing.sessions = given.sessions.value_or(given.duration.empty() ? workload.size.value_or(usual) : INT64_MAX);
  if (!workload.arrivals.empty()) pacing.sessions = std::min(pacing.sessions, std::ssize(workload.arrivals));
  if (pacing.is_closed()) pacing.concurrency = std::min(pacing.concurrency, pacing.sessions);
  return pacing;
}

}  // namespace

Result<Plan> make_plan(const Arguments& given) {
  if (const Status extra = check_extra_body(given.extra_body); !extra) return extra.error().within("--extra-body");
  Plan plan{.keeps_text = !given.records.empty()};
  plan.server = TROUPE_TRY(make_server(given));
  const size_t api = TROUPE_TRY(of_option("--api", choose(given.api, api_names)));
  plan.style = {static_cast<Api>(api), given.model, given.extra_body};
  plan.workload = TROUPE_TRY(make_workload(given));
  plan.pacing = TROUPE_TRY(make_pacing(given, plan.workload));
  return plan;
}

Result<Targets> make_targets(const Arguments& given) {
  const double first_token = TROUPE_TRY(read_seconds("--first-token-target", given.first_token_target));
  return Targets{first_token, TROUPE_TRY(read_seconds("--per-token-target", given.per_token_target))};
}

}  // namespace troupe::bench
