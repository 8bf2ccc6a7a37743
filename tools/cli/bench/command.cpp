#include "tools/cli/bench/command.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <iostream>

#include "tools/cli/bench/arguments.hpp"
#include "tools/cli/bench/report.hpp"

namespace troupe::bench {
namespace {

namespace takes = cli::takes;

constexpr int32_t most_tokens = 1 << 24;

std::atomic<bool> interrupted = false;

// A second signal ends the process.
void catch_first_interrupt() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

int32_t terminal_columns() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

Run drive_with_progress(const Plan& plan) {
  catch_first_interrupt();
  ProgressLine line(plan.pacing, terminal_columns());
  Run run = drive(plan, [&](const Progress& progress) {
    std::cerr << line.update(progress);
    return !interrupted;
  });
  std::cerr << line.erase();
  return run;
}

Status write_file(const std::string& path, std::ios::openmode mode, const std::function<void(std::ostream&)>& write) {
  if (path.empty()) return {};
  std::ofstream file(path, mode);
  if (file) write(file);
  if (!file.flush()) return bad_input("cannot write ", path, ": ", std::strerror(errno));
  return {};
}

Status run_bench(const Arguments& given) {
  const Targets targets = TROUPE_TRY(make_targets(given));
  Plan plan = TROUPE_TRY(make_plan(given));
  if (plan.style.model.empty()) plan.style.model = TROUPE_TRY(find_model(plan.server));
  if (!given.no_warm_up) TROUPE_TRY(warm_up(plan));
  // A wrong path should not cost a whole run.
  for (const auto& path : {given.html, given.records}) TROUPE_TRY(write_file(path, std::ios::app, [](auto&) {}));

  const Run run = drive_with_progress(plan);
  const Report report{plan, run, targets};
  std::cout << (given.json ? json_report(report) : text_report(report));
  TROUPE_TRY(write_file(given.html, std::ios::trunc, [&](std::ostream& out) { out << html_report(report); }));
  TROUPE_TRY(write_file(given.records, std::ios::trunc, [&](std::ostream& out) { write_records(run, out); }));
  if (report.summary.failed == 0) return {};
  return unavailable(report.summary.failed, " of ", run.records.size(), " requests failed");
}

void add_server_options(CLI::App& command, Arguments& given) {
  command.option_defaults()->group("The server");
  command.add_option("--url", given.url, "Such as http://127.0.0.1:8000, with or without /v1")->required();
  command.add_option("--model", given.model, "By default the one that the server lists");
  command.add_option("--api", given.api, "The route to call")
      ->type_name(takes::one_of(api_names))
      ->capture_default_str();
  command.add_option("--api-key", given.api_key, "Sent as a bearer token")->envname("TROUPE_API_KEY");
  command.add_option("--header", given.headers, "'Name: value' to send too; may be repeated");
  command.add_option("--extra-body", given.extra_body, "JSON to merge into every request; null removes a field");
  command.add_option("--timeout", given.timeout, "For one request")->capture_default_str();
}

void add_load_options(CLI::App& command, Arguments& given) {
  const CLI::Range tokens(1, most_tokens);
  command.option_defaults()->group("What is asked");
  auto* workload = command.add_option("--workload", given.workload, "The shape of the sessions")
                       ->type_name(takes::one_of(workload_names));
  workload->capture_default_str();
  auto* system = command.add_option("--system-tokens", given.system_tokens, "A system prompt that all sessions share");
  system->check(CLI::Range(0, most_tokens));
  auto* input = command.add_option("--input-tokens", given.input_tokens, "New in each turn")->check(tokens);
  auto* output = command.add_option("--output-tokens", given.output_tokens, "In each reply")->check(tokens);
  auto* turns = command.add_option("--turns", given.turns, "In each session")->check(CLI::Range(1, 100'000));
  auto* recorded = command.add_option("--conversations", given.conversations, "A file with {\"messages\"} a line")
                       ->type_name(takes::file);
  recorded->excludes(workload, system, input);
  auto* trace = command.add_option("--trace", given.trace, "A trace in Mooncake's format")->type_name(takes::file);
  trace->excludes(workload, recorded, system, input, output, turns);
  command.add_option("--shrink", given.shrink, "Divides a trace's lengths")->check(CLI::Range(1, 512))->needs(trace);
  command.add_option("--seed", given.seed, "Decides prompts, arrivals and sampling")->capture_default_str();

  command.option_defaults()->group("When it is asked");
  auto* concurrency = command.add_option("-c,--concurrency", given.concurrency, "Sessions at once; by default 4");
  concurrency->check(CLI::Range(1, 100'000));
  auto* rate = command.add_option("--rate", given.rate, "New sessions a second, at random, however many are open");
  command.add_flag("--steady", given.steady, "Spaces the arrivals evenly")->needs(rate);
  command.add_option("--speed", given.speed, "Divides a trace's times")->needs(trace)->excludes(rate, concurrency);
  command.add_option("-n,--sessions", given.sessions, "How many in all")->check(CLI::Range(1, 100'000'000));
  command.add_option("--duration", given.duration, "No session begins after this time, such as 30s");
  command.add_option("--think-time", given.think_time, "Between a reply and its session's next turn");
  command.add_flag("--no-warm-up", given.no_warm_up, "Leaves out the short request before the run");
}

void add_report_options(CLI::App& command, Arguments& given) {
  command.option_defaults()->group("The report");
  command.add_option("--first-token-target", given.first_token_target, "For goodput")->capture_default_str();
  command.add_option("--per-token-target", given.per_token_target, "For goodput")->capture_default_str();
  command.add_flag("--json", given.json, "Print one JSON value");
  command.add_option("--html", given.html, "Also write a page with plots to this file")->type_name(takes::file);
  command.add_option("--records", given.records, "Also write each request's times and reply to this file")
      ->type_name(takes::file);
}

}  // namespace

void add_command(CLI::App& app, cli::Action& chosen) {
  const auto given = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("bench", "Put load on any OpenAI-compatible server, and time it");
  command->group("Measure")->callback([&chosen, given] { chosen = [given] { return run_bench(*given); }; });
  add_server_options(*command, *given);
  add_load_options(*command, *given);
  add_report_options(*command, *given);
}

}  // namespace troupe::bench
