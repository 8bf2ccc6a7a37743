#include "tools/cli/completion/cluster_names.hpp"

#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "base/places.hpp"
#include "cluster/control/actor_ids.hpp"
#include "model/files/file_io.hpp"
#include "tools/cli/admin/admin_client.hpp"
#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/cluster_file.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/options.hpp"

namespace troupe::cli {
namespace {

constexpr auto patience = std::chrono::seconds(1);

// A timeout on the call alone would leave out the disk, which may be a network's.
void end_quietly_after_patience() {
  std::signal(SIGALRM, [](int) { _exit(0); });
  alarm(patience.count());
}

bool is_of_type(const Json& actor, std::string_view type) {
  if (type == takes::actor) return true;
  const auto pool = parse_pool(text_in(actor, "pool"));
  const std::string id = text_in(actor, "id");
  return pool && replica_of(id) == id && (type == takes::replica || runs_model(*pool));
}

std::vector<Choice> running_actors(const ClusterConfig& config, std::string_view type) {
  const auto client = AdminClient::open(config, patience);
  // Otherwise a stranger's cluster.yaml in the current folder could have Tab send a token to any host.
  if (!client || !is_loopback(client->address())) return {};
  const auto actors = client->get("/v1/actors");
  if (!actors) return {};
  std::vector<Choice> choices;
  for (const Json& actor : *actors) {
    // The shell puts the word on the line as it is.
    if (!is_plain_name(text_in(actor, "id")) || !is_of_type(actor, type)) continue;
    choices.push_back(
        {text_in(actor, "id"), for_terminal(concat(shown(actor, "state"), " on ", shown(actor, "node")))});
  }
  return choices;
}

}  // namespace

std::vector<Choice> names_in_cluster(std::string_view type, std::string file) {
  const bool wants_actors = type == takes::actor || type == takes::replica || type == takes::worker;
  if (!wants_actors && type != takes::node && type != takes::tenant) return {};
  end_quietly_after_patience();
  if (file.empty()) file = default_cluster_file;
  if (file.starts_with("~/")) file = home_folder() / file.substr(2);
  // Reading a pipe or the terminal would take its bytes.
  if (!is_file(file)) return {};
  const auto config = load_cluster_config(file);
  if (!config) return {};
  if (wants_actors) return running_actors(*config, type);

  std::vector<Choice> choices;
  if (type == takes::node) {
    for (const NodeConfig& node : config->nodes) choices.push_back({node.name});
    return choices;
  }
  for (const ApiKey& key : config->api_keys) {
    if (choices.empty() || choices.back().word != key.tenant) choices.push_back({key.tenant});
  }
  return choices;
}

}  // namespace troupe::cli
