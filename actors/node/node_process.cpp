#include "actors/node/node_process.hpp"

#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <caf/actor_system.hpp>
#include <csignal>
#include <future>
#include <iostream>
#include <thread>

#include "actors/node/agent_actor.hpp"
#include "actors/process/logs.hpp"
#include "actors/process/model_folder.hpp"
#include "actors/process/state_folder.hpp"
#include "cluster/spelling.hpp"
#include "model/files/hub.hpp"
#include "model/files/progress_bar.hpp"
#include "transport/network.hpp"

namespace troupe {
namespace {

Result<NodeFacts> identify(const NodeCommand& command) {
  NodeFacts node{.config = TROUPE_TRY(parse_cluster_config(command.config_text, command.config_file)),
                 .config_file = command.config_file,
                 .config_text = command.config_text};
  std::vector<std::string_view> names;
  names.reserve(node.config.nodes.size());
  for (const NodeConfig& listed : node.config.nodes) names.emplace_back(listed.name);
  const Result<size_t> index = command.name ? choose(*command.name, names) : size_t{0};
  if (!index) return index.error().within("--name");
  node.name = names[*index];
  node.is_first = *index == 0;
  node.address = node.config.nodes[*index].address;
  return node;
}

Status bind_ports(AgentParts& parts) {
  NodeFacts& node = parts.node;
  if (!node.is_first) return {};
  const auto bind = [](const char* key, const Address& address) {
    auto listener = bind_listener(address);
    return listener ? std::move(listener) : listener.error().within(key);
  };
  if (std::ranges::count(node.config.pools.at(Pool::router).nodes, node.name) > 0) {
    parts.listen = TROUPE_TRY(bind("listen", node.config.listen));
    node.config.listen = parts.listen->address();
  }
  parts.admin = TROUPE_TRY(bind("admin", node.config.admin));
  return {};
}

Status open_model(NodeFacts& node) {
  node.model_folder = TROUPE_TRY(resolve_model(node.config.model_location, Fetch::everything, stderr_progress_bar()));
  const PoolConfig& drafters = node.config.pools.at(Pool::draft);
  const bool has_head = drafters.draft.method == DraftMethod::eagle3;
  // A drafter would fetch its model itself, but with no bar.
  if (has_head || (!drafters.draft.model.empty() && std::ranges::count(drafters.nodes, node.name) > 0)) {
    const auto fetched =
        resolve_model(drafters.draft.model, has_head ? Fetch::draft_head : Fetch::everything, stderr_progress_bar());
    if (!fetched) return fetched.error().within("pools.draft.model");
    if (has_head) node.draft_head_folder = *fetched;
  }
  const ModelFolder folder =
      TROUPE_TRY(ModelFolder::open(node.model_folder, node.config.precision, node.draft_head_folder));
  node.model = folder.config;
  node.identity = folder.identity;
  return {};
}

// Routers hold a descriptor for every stream.
void allow_many_files() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// Call this before starting any thread, so that all of them inherit the mask.
sigset_t hold_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

Status serve(const NodeCommand& command, const std::shared_ptr<AgentParts>& parts) {
  const sigset_t signals = hold_signals();
  // Children inherit this: a closed pipe or socket is an error to handle, not the end of the process.
  std::signal(SIGPIPE, SIG_IGN);
  NetworkOptions options{.register_messages = register_messages};
  if (parts->node.config.tls) options.tls = {*parts->node.config.tls, parts->node.name};
  // Never destroyed: the detached threads below use it until the process ends.
  Network& network = *TROUPE_TRY(Network::start(options)).release();

  const auto stopped = std::make_shared<std::promise<Status>>();
  parts->on_stopped = [stopped](Status outcome) { stopped->set_value(std::move(outcome)); };
  const Address address = parts->node.address;
  const auto actor = network.system().spawn<AgentActor>(parts);
  auto* agent = caf::actor_cast<AgentActor*>(actor);
  const auto port = network.publish(actor, address);
  if (!port) return port.error().within("the node's address");
  Actor::post(actor, [agent, bound = *port] { agent->begin(bound); });

  std::thread([signals, actor, agent] {
    for (int signal = 0; sigwait(&signals, &signal) == 0;) {
      Actor::post(actor, [agent, signal] { signal == SIGCHLD ? agent->child_ended() : agent->stop(); });
    }
  }).detach();
  if (command.stops_with_input) {
    std::thread([actor, agent] {
      std::cin.ignore(std::numeric_limits<std::streamsize>::max());
      Actor::post(actor, [agent] { agent->stop_gently(); });
    }).detach();
  }
  return stopped->get_future().get();
}

}  // namespace

Status run_node(const NodeCommand& command) {
  const auto parts = std::make_shared<AgentParts>();
  NodeFacts& node = parts->node;
  node = TROUPE_TRY(identify(command));
  parts->owns_cluster = !command.name;
  TROUPE_TRY(check_model_folder(command.config_text, command.config_file));
  TROUPE_TRY(spare_address_space());

  // The ports are tried before a long download, but not held through it: clients would hang.
  TROUPE_TRY(bind_ports(*parts));
  parts->listen.reset();
  parts->admin.reset();
  TROUPE_TRY(open_model(node));

  const StateFolder state(node.config.state_dir);
  const OpenFile lock = TROUPE_TRY(state.lock(node.is_first ? "" : node.name));
  TROUPE_TRY(bind_ports(*parts));
  if (parts->owns_cluster) remove_if_present(state.desired_state_file());
  if (node.is_first) {
    TROUPE_TRY(state.admin_token());
    TROUPE_TRY(replace_file(state.admin_address_file(), to_string(parts->admin->address()) + "\n"));
  }
  TROUPE_TRY(start_logging(
      {agent_id(node.name), node.name, state.log_file(agent_id(node.name)), node.config.log_format == "json"}));
  if (command.keeps_copy) {
    TROUPE_TRY(replace_file(state.config_copy_file(), command.config_text));
    spdlog::info("admin commands find this cluster with -f {}", state.config_copy_file().string());
  }
  allow_many_files();
  node.machine = Machine::probe();

  TROUPE_TRY(serve(command, parts));
  spdlog::info("stopped");
  return {};
}

}  // namespace troupe
