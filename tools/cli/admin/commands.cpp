#include "tools/cli/admin/commands.hpp"

#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>

#include "api/admin_api.hpp"
#include "cluster/settings.hpp"
#include "tools/cli/admin/cluster_file.hpp"
#include "tools/cli/admin/operations.hpp"

namespace troupe::cli {
namespace {

// Numbers stay text until the command runs, so that a slip gets Troupe's own message.
struct Arguments {
  bool json = false;
  std::string timeout;
  std::string id;
  std::vector<std::string> ids;
  std::string pool;
  std::optional<std::string> tenant;
  std::string count = concat(default_log_lines);
  std::string applied_file;
  std::string applied_text;
  bool follow = false;
  bool once = false;
  bool dry_run = false;
};

using Operation = std::function<Status(const Invocation&, const Arguments&)>;

struct Group {
  const char* title;
  const char* default_timeout;
};
constexpr Group reports = {"Look at a running cluster", "5s"};
constexpr Group changes = {"Change a running cluster", "10m"};

Result<ClusterConfig> read_cluster(const std::string& file, Arguments& arguments) {
  if (!arguments.applied_file.empty()) {
    // Read once, as it may be a pipe.
    arguments.applied_text = TROUPE_TRY(read_config_text(arguments.applied_file));
    auto applied = parse_cluster_config(arguments.applied_text, arguments.applied_file);
    if (!applied || file.empty()) return applied;
  }
  return find_cluster(file);
}

Status run(const Operation& operation, const std::string& file, Arguments arguments, const Group& group) {
  const Duration timeout =
      TROUPE_TRY(read_time("--timeout", arguments.timeout.empty() ? group.default_timeout : arguments.timeout));
  const ClusterConfig config = TROUPE_TRY(read_cluster(file, arguments));
  return operation({config, arguments.json, timeout, std::cout, std::cerr}, arguments);
}

class Registrar {
 public:
  Registrar(CLI::App& app, std::string& file, Action& chosen, std::shared_ptr<Arguments> arguments)
      : app_(app), file_(file), chosen_(chosen), arguments_(std::move(arguments)) {}

  Arguments& arguments() const { return *arguments_; }

  // For the commands below `name`, as in `troupe cache stats`.
  Registrar below(const Group& group, const char* name, const char* purpose) const {
    CLI::App& command = *app_.add_subcommand(name, purpose)->group(group.title)->require_subcommand(1);
    add_file_option(command, file_);
    return {command, file_, chosen_, arguments_};
  }

  CLI::App& add(const Group& group, const char* name, const char* purpose, const std::string& help,
                const Operation& operation) const {
    CLI::App& command = *app_.add_subcommand(name, purpose)->group(group.title)->footer(help);
    add_file_option(command, file_);
    command.add_flag("--json", arguments_->json, "Print JSON");
    command
        .add_option("--timeout", arguments_->timeout, concat("How long to wait (default: ", group.default_timeout, ')'))
        ->type_name("TIME");
    command.callback([&chosen = chosen_, &file = file_, arguments = arguments_, group, operation] {
      chosen = [=] { return run(operation, file, *arguments, group); };
    });
    return command;
  }

 private:
  CLI::App& app_;
  std::string& file_;
  Action& chosen_;
  std::shared_ptr<Arguments> arguments_;
};

void require(CLI::App& command, const char* name, std::string& value, const char* meaning,
             const std::string& type = "") {
  const auto not_empty = [](const std::string& text) { return std::string(text.empty() ? "cannot be empty" : ""); };
  command.add_option(name, value, meaning)->required()->check(not_empty)->type_name(type);
}

constexpr const char* actor_meaning = "An id from `troupe actors`";

void add_reports(const Registrar& commands) {
  Arguments& given = commands.arguments();
  commands.add(reports, "status", "Show health, nodes, pools, load and tenants",
               "Example:\n  troupe status -f prod.yaml",
               [](const Invocation& call, const Arguments&) { return show_status(call); });
  commands.add(reports, "actors", "List every process, with its node, pid and state",
               "Example:\n  troupe actors --json | jq -r '.[].id'",
               [](const Invocation& call, const Arguments&) { return show_actors(call); });

  CLI::App& inspect =
      commands.add(reports, "inspect", "Show one actor's load, requests, blocks and peers",
                   "Examples:\n  troupe inspect decode-0\n  troupe inspect router-0   # lists recent request ids",
                   [](const Invocation& call, const Arguments& with) { return show_actor(call, with.id); });
  require(inspect, "ID", given.id, actor_meaning, takes::actor);

  CLI::App& trace =
      commands.add(reports, "trace", "Show where a live or recent request ran and what it reused",
                   "Example:\n  troupe trace \"$id\" --json | jq .cached_tokens",
                   [](const Invocation& call, const Arguments& with) { return show_trace(call, with.id); });
  require(trace, "REQUEST_ID", given.id, "The reply's x-request-id header");

  CLI::App& logs = commands.add(reports, "logs", "Print actors' logs, merged by time",
                                "Examples:\n  troupe logs --follow\n  troupe logs decode-0 router-0 -n 200",
                                [](const Invocation& call, const Arguments& with) -> Status {
                                  const auto lines = parse_count(with.count, 0, max_log_lines);
                                  if (!lines) return lines.error().within("-n");
                                  return show_logs(call, with.ids, *lines, with.follow);
                                });
  logs.add_option("ID", given.ids, "Ids from `troupe actors` (default: all)")->type_name(takes::actor);
  logs.add_option("-n,--lines", given.count, concat("The last N lines (default: ", default_log_lines, ')'))
      ->type_name("N");
  logs.add_flag("--follow", given.follow, "Go on printing new lines, until Ctrl-C");

  CLI::App& top = commands.add(reports, "top", "Watch load and token rates live; q quits",
                               "Example:\n  troupe top --once", [](const Invocation& call, const Arguments& with) {
                                 return show_top(call, !with.once && isatty(STDOUT_FILENO) == 1);
                               });
  top.add_flag("--once", given.once, "Print one plain frame, as when the output is not a terminal");

  commands.add(reports, "dashboard", "Print the dashboard's address, with the admin token in it",
               "Example:\n  xdg-open \"$(troupe dashboard)\"",
               [](const Invocation& call, const Arguments&) { return show_dashboard_url(call); });
}

void add_cache_commands(const Registrar& commands) {
  const Registrar cache = commands.below(reports, "cache", "Show the KV cache's use and hits, or clear it");
  cache.add(reports, "stats", "Show each worker's and store's use, and the hit rate by tier",
            "Example:\n  troupe cache stats --json | jq .hit_rate",
            [](const Invocation& call, const Arguments&) { return show_cache(call); });
  cache
      .add(changes, "clear", "Drop cached blocks from every worker and store",
           "Example:\n  troupe cache clear --tenant research",
           [](const Invocation& call, const Arguments& with) { return clear_cache(call, with.tenant); })
      .add_option_function<std::string>(
          "--tenant", [&given = commands.arguments()](const std::string& tenant) { given.tenant = tenant; },
          "Only this tenant's blocks")
      ->type_name(takes::tenant);
}

void add_changes(const Registrar& commands) {
  Arguments& given = commands.arguments();
  CLI::App& scale = commands.add(changes, "scale", "Resize a pool",
                                 "The size holds until the next `up` or `apply`.\n\nExample:\n  troupe scale decode 3",
                                 [](const Invocation& call, const Arguments& with) -> Status {
                                   const auto replicas = parse_count(with.count, 0, max_replicas);
                                   if (!replicas) return replicas.error().within("N");
                                   return cli::scale(call, with.pool, *replicas);
                                 });
  require(scale, "POOL", given.pool, "The pool to resize", takes::one_of(Pool::router, Pool::draft));
  require(scale, "N", given.count, "The number of replicas");

  CLI::App& drain =
      commands.add(changes, "drain", "Empty one actor and leave it idle",
                   "It stays in the state draining until `resume`.\n\nExample:\n  troupe drain decode-1",
                   [](const Invocation& call, const Arguments& with) { return cli::drain(call, with.id); });
  require(drain, "ID", given.id, actor_meaning, takes::replica);

  CLI::App& resume =
      commands.add(changes, "resume", "Put a drained actor back to work", "Example:\n  troupe resume decode-1",
                   [](const Invocation& call, const Arguments& with) { return cli::resume(call, with.id); });
  require(resume, "ID", given.id, actor_meaning, takes::replica);

  CLI::App& move = commands.add(
      changes, "move", "Flip a worker's role, keeping its weights and cache",
      "Example:\n  troupe move decode-1 prefill",
      [](const Invocation& call, const Arguments& with) { return move_to_pool(call, with.id, with.pool); });
  require(move, "ID", given.id, actor_meaning, takes::worker);
  require(move, "POOL", given.pool, "Its new role", takes::one_of(Pool::prefill, Pool::decode));

  CLI::App& apply = commands.add(changes, "apply", "Show how a file differs from the cluster, and converge on it",
                                 "The cluster is found through FILE, unless -f is given.\n\n"
                                 "Examples:\n  troupe apply cluster.yaml --dry-run\n  troupe apply cluster.yaml",
                                 [](const Invocation& call, const Arguments& with) {
                                   return apply_file(call, with.applied_file, with.applied_text, with.dry_run);
                                 });
  require(apply, "FILE", given.applied_file, "The cluster as it should be");
  apply.add_flag("--dry-run", given.dry_run, "Show the difference and change nothing");

  commands.add(changes, "down", "Drain and stop the cluster", "Example:\n  troupe down && troupe up cluster.yaml",
               [](const Invocation& call, const Arguments&) { return shut_down(call); });
}

}  // namespace

void add_file_option(CLI::App& command, std::string& file) {
  command.add_option("-f,--file", file, "The cluster's file (default: ./cluster.yaml)")->type_name(takes::file);
}

void add_admin_commands(CLI::App& app, std::string& file, Action& chosen) {
  const Registrar commands(app, file, chosen, std::make_shared<Arguments>());
  add_reports(commands);
  add_cache_commands(commands);
  add_changes(commands);
}

}  // namespace troupe::cli
