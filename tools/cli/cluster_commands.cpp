// Commands that read a cluster's file.

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "actors/node/node_process.hpp"
#include "actors/node/remote_agents.hpp"
#include "api/json_text.hpp"
#include "base/places.hpp"
#include "cluster/config.hpp"
#include "cluster/config_values.hpp"
#include "model/files/checkpoint.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/draft_head_reader.hpp"
#include "model/files/file_io.hpp"
#include "model/files/hub.hpp"
#include "model/sharding.hpp"
#include "text/chat_template.hpp"
#include "text/tokenizer.hpp"
#include "tools/cli/local_commands.hpp"
#include "transport/certificates.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;

// Parsed here first, so that a mistake is reported under the name that the user typed.
Result<NodeCommand> read_command(const fs::path& file) {
  std::string text = TROUPE_TRY(read_config_text(file));
  TROUPE_TRY(check_model_folder(text, file));
  return NodeCommand{fs::absolute(file), std::move(text)};
}

// All that start-up reads, short of hashing the weights.
Status check_model_files(const fs::path& folder, const std::optional<fs::path>& template_file) {
  const ModelConfig model = TROUPE_TRY(read_model_config(folder));
  const Checkpoint checkpoint = TROUPE_TRY(Checkpoint::open(folder));
  TROUPE_TRY(checkpoint.check(model));
  TROUPE_TRY(Tokenizer::load_folder(folder));
  const auto chat_template = ChatTemplate::load(folder, template_file);
  if (!chat_template && chat_template.error().kind != ErrorKind::not_found) return chat_template.error();
  return {};
}

Status check_draft_files(const ClusterConfig& config) {
  const DraftConfig& draft = config.draft();
  if (draft.method != DraftMethod::model || !is_folder(draft.model)) return {};
  TROUPE_TRY(check_model_files(draft.model, std::nullopt));
  if (!is_folder(config.model_location)) return {};
  const Tokenizer target = TROUPE_TRY(Tokenizer::load_folder(config.model_location));
  return check_same_tokens(TROUPE_TRY(Tokenizer::load_folder(draft.model)), target);
}

// What `check` had to leave out, and why.
using Unchecked = std::vector<std::string>;

// Nothing if the hub is out of reach or refuses: files are often checked away from the machines that run them.
Result<std::optional<fs::path>> find_config(const std::string& model, std::string_view need, Unchecked& unchecked) {
  const Result<fs::path> file = resolve_config(model);
  if (file) return std::optional(*file);
  if (!is_hub_id(model) || file.error().kind == ErrorKind::unsupported) return file.error();
  unchecked.push_back(file.error().within(need).message);
  return std::optional<fs::path>();
}

Status add_head(const ClusterConfig& config, ModelConfig& model, Unchecked& unchecked) {
  const std::string& head = config.draft().model;
  if (is_folder(head) && is_folder(config.model_location)) {
    Checkpoint weights = TROUPE_TRY(Checkpoint::open(config.model_location));
    return add_draft_head(head, model, weights);
  }
  if (is_folder(head)) TROUPE_TRY(Checkpoint::open(head));
  const std::optional<fs::path> file = TROUPE_TRY(find_config(head, "the draft head", unchecked));
  return file ? plan_draft_head(*file, model) : Status();
}

// Only a head or a sharded pool needs a hub model's config.
Status check_layouts(const ClusterConfig& config, Unchecked& unchecked) {
  const bool has_head = config.draft().method == DraftMethod::eagle3;
  const bool is_sharded =
      std::ranges::any_of(config.pools, [](const auto& pool) { return pool.second.parallelism != Parallelism{}; });
  if (!has_head && !is_sharded) return {};
  const std::string need =
      concat(is_sharded ? "the sharding" : "", is_sharded && has_head ? " and " : "", has_head ? "the draft head" : "");
  const std::optional<fs::path> file = TROUPE_TRY(find_config(config.model_location, need, unchecked));
  if (!file) return {};
  ModelConfig model = TROUPE_TRY(read_model_config(*file));
  model.precision = config.precision;
  if (const Status fits = has_head ? add_head(config, model, unchecked) : Status(); !fits) {
    return fits.error().within("pools.draft.model");
  }
  for (const auto& [pool, settings] : config.pools) {
    const Status possible = check_parallelism(model, settings.parallelism);
    if (!possible) return possible.error().within(path_of(pool));
  }
  return {};
}

}  // namespace

Status run_up(const fs::path& file) {
  return run_node(TROUPE_TRY(read_command(file)));
}

Status run_agent(const fs::path& file, const std::string& name, bool from_up) {
  if (from_up) return run_node({file, TROUPE_TRY(receive_config_text()), name, true});
  NodeCommand command = TROUPE_TRY(read_command(file));
  command.name = name;
  return run_node(command);
}

Status run_serve(const std::string& model, const std::string& listen, const std::string& device) {
  const auto address = parse_address(listen);
  if (!address) return address.error().within("--listen");
  const auto kind = parse_device_kind(device);
  if (!kind) return kind.error().within("--device");
  // Start-up would report this at a line of a file that the user never wrote.
  if (const Status found = check_model_exists(model, fs::current_path()); !found) return found.error().within("MODEL");
  return run_node({.config_file = fs::current_path() / "serve",
                   .config_text = single_worker_config_text(model, *address, *kind),
                   .keeps_copy = true});
}

Status check_file(const fs::path& file, bool as_json) {
  const NodeCommand command = TROUPE_TRY(read_command(file));
  const ClusterConfig config = TROUPE_TRY(parse_cluster_config(command.config_text, file));
  if (config.chat_template) TROUPE_TRY(ChatTemplate::load(config.model_location, config.chat_template));
  if (is_folder(config.model_location)) TROUPE_TRY(check_model_files(config.model_location, config.chat_template));
  Unchecked unchecked;
  TROUPE_TRY(check_layouts(config, unchecked));
  if (const Status fits = check_draft_files(config); !fits) return fits.error().within("pools.draft.model");
  for (const std::string& gap : unchecked) std::cerr << "could not check " << gap << '\n';
  Json pools = Json::object();
  std::string summary;
  for (const auto& [pool, settings] : config.pools) {
    pools[std::string(to_string(pool))] = {{"replicas", settings.replicas}, {"nodes", settings.nodes}};
    if (settings.kv_cache_bytes) pools[std::string(to_string(pool))]["kv_cache_bytes"] = *settings.kv_cache_bytes;
    if (settings.replicas == 0) continue;
    summary += concat(", ", settings.replicas, ' ', to_string(pool));
  }
  if (config.draft().method == DraftMethod::eagle3) summary += ", an EAGLE-3 head";
  if (as_json) {
    std::cout << json_text({{"valid", true},
                            {"model", config.model},
                            {"listen", to_string(config.listen)},
                            {"admin", to_string(config.admin)},
                            {"state_dir", config.state_dir.string()},
                            {"pools", pools},
                            {"unchecked", unchecked}});
  } else {
    std::cout << file.string() << " is valid: " << config.model << " at " << to_string(config.listen) << summary;
  }
  std::cout << '\n';
  return {};
}

Status make_certificates(const fs::path& file, bool as_json) {
  const ClusterConfig config = TROUPE_TRY(load_cluster_config(file));
  if (!config.tls)
    return bad_input(file.string(), ": tls: missing; add a line such as 'tls: certs' to name the folder");
  std::vector<CertifiedNode> nodes;
  nodes.reserve(config.nodes.size());
  for (const NodeConfig& node : config.nodes) nodes.push_back({node.name, node.address.host});
  const std::vector<fs::path> written = TROUPE_TRY(write_certificates(*config.tls, nodes));
  if (as_json) {
    std::cout << json_text({{"folder", *config.tls}, {"written", written}}) << '\n';
    return {};
  }
  for (const fs::path& path : written) std::cout << "wrote " << path.string() << '\n';
  std::cout << "Each node needs ca.crt and its own two files in " << config.tls->string()
            << ". Keep ca.key here, for adding nodes.\n";
  return {};
}

}  // namespace troupe::cli
