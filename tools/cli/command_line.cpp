#include "tools/cli/command_line.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>

#include "actors/probe/probe_process.hpp"
#include "actors/process/run_child.hpp"
#include "cluster/config.hpp"
#include "cluster/spelling.hpp"
#include "text/tools/dialect.hpp"
#include "tools/cli/admin/cluster_file.hpp"
#include "tools/cli/admin/commands.hpp"
#include "tools/cli/bench/command.hpp"
#include "tools/cli/chat/chat.hpp"
#include "tools/cli/completion/answer_tab.hpp"
#include "tools/cli/completion/scripts.hpp"
#include "tools/cli/doctor/doctor.hpp"
#include "tools/cli/local_commands.hpp"
#include "tools/cli/sim/command.hpp"

namespace troupe::cli {
namespace {

constexpr const char* starting_group = "Start a cluster";

struct Arguments {
  std::string file = default_cluster_file;  // to start or check
  std::string running_file;
  std::string shell;
  std::string name;
  std::string model;
  std::string listen = "127.0.0.1:8000";
  std::string device = "auto";
  RenderArguments render;
  RandomCheckpointArguments checkpoint;
  PlanArguments plan;
  ChatArguments chat;
  DoctorArguments doctor;
  ProbeOptions probe;
  pid_t agent_pid = 0;
  bool from_up = false;
  bool json = false;
};

CLI::App* add_command(CLI::App& app, Action& chosen, const char* group, const char* name, const char* summary,
                      Action action) {
  return app.add_subcommand(name, summary)->group(group)->callback([&chosen, run = std::move(action)] {
    chosen = run;
  });
}

void add_cluster_commands(CLI::App& app, Arguments& given, Action& chosen) {
  constexpr const char* group = starting_group;
  const auto take_file = [&](CLI::App* command) {
    command->add_option("FILE,-f,--file", given.file, "The cluster's file")
        ->type_name(takes::file)
        ->capture_default_str();
    return command;
  };
  take_file(add_command(app, chosen, group, "up", "Run a cluster in the foreground; Ctrl-C drains and stops it",
                        [&] { return run_up(given.file); }));

  auto* serve = add_command(app, chosen, group, "serve", "Run one worker on every core, with no file",
                            [&] { return run_serve(given.model, given.listen, given.device); });
  serve->add_option("MODEL", given.model, "A Hugging Face id or a folder")->type_name("")->required();
  serve->add_option("--listen", given.listen, "HOST:PORT; the admin port is the next one")->capture_default_str();
  serve->add_option("--device", given.device, "Where the model runs")
      ->type_name(takes::one_of(DeviceKind::automatic, DeviceKind::cuda))
      ->capture_default_str();

  auto* node = take_file(add_command(app, chosen, group, "node", "Run one machine's agent, for systemd or Kubernetes",
                                     [&] { return run_agent(given.file, given.name, given.from_up); }));
  node->add_option("--name", given.name, "This machine's name under `nodes`")->type_name(takes::node)->required();
  node->add_flag("--from-up", given.from_up)->group("");

  take_file(add_command(app, chosen, group, "check", "Validate a cluster's file, and its model if that is a folder",
                        [&] { return check_file(given.file, given.json); }))
      ->add_flag("--json", given.json, "Print one JSON value");
  take_file(add_command(app, chosen, group, "certs", "Make the certificates for mutual TLS in the file's `tls` folder",
                        [&] { return make_certificates(given.file, given.json); }))
      ->add_flag("--json", given.json, "Print one JSON value");

  // The id is there for `ps` to show.
  add_command(app, chosen, "", "actor", "Started by a node agent", run_child)->add_option("ID", given.name);
  auto* probe = add_command(app, chosen, "", "probe", "Started by a node agent",
                            [&] { return run_probe(given.probe, given.agent_pid); });
  probe->add_option("HOST", given.probe.host);
  probe->add_option("BLOCK_BYTES", given.probe.block_bytes);
  probe->add_option("AGENT_PID", given.agent_pid);
}

void add_doctor_command(CLI::App& app, Arguments& given, Action& chosen) {
  DoctorArguments& options = given.doctor;
  auto* doctor =
      add_command(app, chosen, starting_group, "doctor", "Check this machine, and a running cluster's fabric",
                  [&] { return run_doctor(given.running_file, given.doctor); });
  doctor->footer("Examples:\n  troupe doctor\n  troupe doctor -f prod.yaml --name b\n  troupe doctor --fabric");
  add_file_option(*doctor, given.running_file);
  auto* name = doctor->add_option("--name", options.node, "This machine's name under `nodes` (default: the first)");
  name->type_name(takes::node);
  doctor->add_flag("--fabric", options.fabric_only, "Only move real blocks between every pair of nodes")
      ->excludes(name);
  doctor->add_flag("--json", options.json, "Print one JSON value");
  doctor->add_option("--timeout", options.timeout, "For each pair of nodes")->type_name("TIME")->capture_default_str();
}

void add_chat_command(CLI::App& app, Arguments& given, Action& chosen) {
  ChatArguments& options = given.chat;
  auto* chat = add_command(app, chosen, "Use a running cluster", "chat", "Talk to the model",
                           [&] { return run_chat(given.running_file, given.chat); });
  chat->footer(
      "Examples:\n  troupe chat\n  troupe chat 'What is the capital of France?'\n  troupe chat 'Summarise this.' < "
      "notes.txt");
  chat->add_option("PROMPT", options.prompt, "Prints one reply and ends. Piped input is added to it");
  add_file_option(*chat, given.running_file);
  chat->add_option("--url", options.url, "Any OpenAI-compatible server, in place of the file's cluster");
  chat->add_option("--model", options.model, "By default the one that the server lists");
  chat->add_option("--api-key", options.api_key, "By default the file's first")->envname("TROUPE_API_KEY");
  chat->add_option("--system", options.system, "The system prompt");
  chat->add_option("--max-tokens", options.max_tokens, "In each reply")->check(CLI::Range(1, INT32_MAX));
  chat->add_option("--temperature", options.temperature, "0 is greedy")->check(CLI::Range(0.0, 2.0));
  chat->add_option("--seed", options.seed, "Makes replies repeatable");
  chat->add_flag("-i,--interactive", options.interactive, "Take a message a line, even after PROMPT or from a pipe");
  chat->add_option("--timeout", options.timeout, "For one reply")->type_name("TIME")->capture_default_str();
}

void add_model_commands(CLI::App& app, Arguments& given, Action& chosen) {
  constexpr const char* group = "Work with a model";
  auto* render = add_command(app, chosen, group, "render", "Print exactly the prompt of a chat request",
                             [&] { return render_prompt(given.model, given.render); });
  render->add_option("MODEL", given.model, "A Hugging Face id or a folder")->type_name("")->required();
  render->add_option("REQUEST", given.render.request, "A JSON file with `messages`, or - for standard input")
      ->type_name(takes::file)
      ->required();
  render
      ->add_option("--chat-template", given.render.chat_template,
                   "A Jinja file to use instead of the model's; without a format, prints its own output")
      ->type_name(takes::file);
  render->add_option("--tool-format", given.render.tool_format, "As `tool_format` in cluster.yaml")
      ->type_name(takes::one_of(tool_format_names()));
  render->add_option("--reasoning-format", given.render.reasoning_format, "As `reasoning_format` in cluster.yaml")
      ->type_name(takes::one_of(reasoning_format_names()));

  PlanArguments& planned = given.plan;
  auto* plan = add_command(app, chosen, group, "plan", "Calculate a model's memory and best sharding, without weights",
                           [&] { return plan_model(given.plan); });
  plan->add_option("MODEL", planned.model, "A Hugging Face id, a folder or a config.json")->type_name("")->required();
  plan->add_option("--gpus", planned.gpus, "One replica's GPUs, as 8xH100 or 2x96GiB");
  plan->add_option("--device", planned.device, "What to plan for")
      ->type_name(takes::one_of(planned_devices))
      ->capture_default_str();
  plan->add_option("--memory", planned.memory, "One replica's memory on CPUs; by default all of this machine's");
  const CLI::Range degree(1, most_planned_ranks);
  plan->add_option("--tensor-parallel", planned.tensor, "By default the recommended degree")->check(degree);
  plan->add_option("--pipeline-parallel", planned.pipeline, "Likewise")->check(degree);
  plan->add_option("--expert-parallel", planned.expert, "Likewise")->check(degree);
  plan->add_option("--quantize", planned.quantize, "As in cluster.yaml")
      ->type_name(takes::one_of(Quantize::none, Quantize::int4))
      ->capture_default_str();
  plan->add_option("--kv-type", planned.kv_type, "As in cluster.yaml")
      ->type_name(takes::one_of(KvType::bf16, KvType::int8))
      ->capture_default_str();
  plan->add_option("--draft-head", planned.draft_head, "An EAGLE-3 head, named like MODEL")->type_name(takes::model);
  plan->add_option("--max-batch", planned.max_batch, "As in a pool")->check(CLI::Range(1, 4096))->capture_default_str();
  plan->add_option("--chunk-tokens", planned.chunk_tokens, "As in a pool")
      ->check(CLI::Range(1, 65536))
      ->capture_default_str();
  plan->add_flag("--json", planned.json, "Print one JSON value");

  auto* random = add_command(app, chosen, group, "random-checkpoint", "Write seeded random weights for a config",
                             [&] { return make_random_checkpoint(given.checkpoint); });
  random->add_option("CONFIG", given.checkpoint.config, "A model's config.json")->type_name(takes::file)->required();
  random->add_option("FOLDER", given.checkpoint.folder, "Where to write")->type_name("")->required();
  random->add_option("--seed", given.checkpoint.seed, "Decides the weights")->capture_default_str();
  random->add_option("--dtype", given.checkpoint.dtype, "How the weights are stored")
      ->type_name(takes::one_of(checkpoint_dtypes))
      ->capture_default_str();
  random->add_option("--shard-size", given.checkpoint.shard_size, "The largest file")->capture_default_str();
  random->add_option("--tokenizer", given.checkpoint.tokenizer, "A model whose tokenizer and chat template to copy")
      ->type_name(takes::model);
}

void add_completions_command(CLI::App& app, Arguments& given, Action& chosen) {
  add_command(app, chosen, "Set up a shell", "completions", "Print the script that makes Tab complete these commands",
              [&] { return print_completion_script(given.shell); })
      ->footer(
          "Examples:\n  source <(troupe completions bash)\n  source <(troupe completions zsh)   # after compinit\n  "
          "troupe completions fish | source")
      ->add_option("SHELL", given.shell, "The shell to print it for")
      ->type_name(takes::one_of(shell_names))
      ->required();
}

Error usage_error(const CLI::App& app, const CLI::ParseError& error) {
  if (!app.get_subcommands().empty()) {
    return bad_input(error.what(), "; see `troupe ", app.get_subcommands().front()->get_name(), " --help`");
  }
  std::vector<std::string_view> names;
  for (const CLI::App* command : app.get_subcommands([](const CLI::App* one) { return !one->get_group().empty(); })) {
    names.emplace_back(command->get_name());
  }
  const std::vector<std::string> unknown = app.remaining();
  return unknown.empty() ? bad_input(error.what(), "; see `troupe --help`") : choose(unknown.front(), names).error();
}

}  // namespace

Status run_command_line(int argc, char** argv) {
  CLI::App app("Troupe serves open language models to agents from a cluster of actors.", "troupe");
  app.set_version_flag("--version", "troupe " TROUPE_VERSION);
  app.require_subcommand(1);
  Arguments given;
  Action chosen;
  add_cluster_commands(app, given, chosen);
  add_doctor_command(app, given, chosen);
  add_chat_command(app, given, chosen);
  add_file_option(app, given.running_file);
  add_admin_commands(app, given.running_file, chosen);
  add_model_commands(app, given, chosen);
  bench::add_command(app, chosen);
  sim::add_command(app, chosen);
  add_completions_command(app, given, chosen);
  if (argc == 3 && argv[1] == tab_command) return answer_tab(app, argv[2]);
  try {
    if (argc == 1) throw CLI::CallForHelp();
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    return usage_error(app, error);
  }
  TROUPE_TRY(chosen());
  if (!std::cout.flush()) return unavailable("cannot write to standard output");
  return {};
}

}  // namespace troupe::cli
