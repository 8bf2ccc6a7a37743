// cluster.yaml's keys, their defaults, and the checks that span several of them.

#include <algorithm>

#include "base/ids.hpp"
#include "base/units.hpp"
#include "cluster/config.hpp"
#include "cluster/config_api_keys.hpp"
#include "cluster/config_autoscale.hpp"
#include "cluster/config_draft.hpp"
#include "cluster/config_nodes.hpp"
#include "cluster/config_values.hpp"
#include "cluster/config_workers.hpp"
#include "cluster/settings.hpp"
#include "cluster/spelling.hpp"
#include "text/tools/dialect.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int32_t max_threads = 1024;
const std::string loopback = "127.0.0.1";

void add_pool_keys(Settings& settings, Pool pool, PoolConfig& config, Precision& precision) {
  const std::string section = path_of(pool) + ".";
  settings.add(section + "replicas", config.replicas, count_from(0, max_replicas));
  settings.add(section + "nodes", config.nodes, read_node_names);

  const auto worker_key = [&](const char* name, auto& field, auto reader) {
    if (!runs_model(pool) && pool != Pool::draft) {
      settings.refuse(section + name, bad_input(pool == Pool::router ? "a router" : "a store",
                                                " runs no model; move the key to pools.prefill or pools.decode"));
    } else {
      settings.add(section + name, field, reader);
    }
  };
  worker_key("device", config.device, from_text(parse_device_kind));
  worker_key("threads", config.threads, count_from(1, max_threads));
  worker_key("cpus", config.cpus, read_cores);
  worker_key("kv_cache", config.kv_cache_bytes, from_text(parse_cache_size));
  worker_key("max_batch", config.max_batch, count_from(1, 4096));
  worker_key("chunk_tokens", config.chunk_tokens, count_from(1, 65536));
  worker_key("gpus", config.gpus, read_gpus);
  if (pool == Pool::draft) return;

  worker_key("tensor_parallel", config.parallelism.tensor, count_from(1, max_ranks));
  worker_key("pipeline_parallel", config.parallelism.pipeline, count_from(1, max_ranks));
  worker_key("expert_parallel", config.parallelism.expert, count_from(1, max_ranks));
  worker_key("nodes_per_replica", config.nodes_per_replica, count_from(1, max_ranks));
  worker_key("quantize", precision.weights, from_text(parse_quantize));
  worker_key("kv_type", precision.kv, from_text(parse_kv_type));
}

void add_store_keys(Settings& settings, PoolConfig& config) {
  settings.add("pools.kv_store.memory", config.memory_bytes, from_text(parse_cache_size));
  settings.add("pools.kv_store.disk", config.disk_bytes, from_text(parse_disk_size));
  settings.add("pools.kv_store.max_age", config.max_age, from_text(parse_wait));
}

auto one_of(const std::vector<std::string_view>& names) {
  return from_text([names](std::string_view text) -> Result<std::string> {
    return std::string(names[TROUPE_TRY(choose(text, names))]);
  });
}

// A browser sends its origin in lower case and with no path, so any other spelling would never match.
Result<std::vector<std::string>> read_origins(const YamlNode& value) {
  std::vector<std::string> origins;
  for (const YamlNode* item : items_of(value)) {
    const std::string origin = TROUPE_TRY(read_text(*item));
    const size_t separator = origin.find("://");
    const bool has_host = separator != std::string::npos && separator + 3 < origin.size();
    const bool is_plain = origin.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-._:/[]") == std::string::npos;
    if (origin != "*" && !(has_host && is_plain && origin.find('/', separator + 3) == std::string::npos)) {
      return bad_input("'", printable(origin), "' is not an origin; write \"*\", or one such as https://example.com, ",
                       "in lower case and with no path");
    }
    origins.push_back(origin);
  }
  return origins;
}

void add_keys(Settings& settings, ClusterConfig& config, DeviceKind& device, PoolPrecisions& precisions,
              const fs::path& base) {
  settings.add("model", config.model, read_text);
  settings.add("listen", config.listen, from_text(parse_address));
  settings.add("admin", config.admin, from_text(parse_address));
  const auto read_folder = from_text([base](const auto& text) { return parse_folder(text, base); });
  settings.add("state_dir", config.state_dir, read_folder);
  settings.add("device", device, from_text(parse_device_kind));
  settings.add("quantize", config.precision.weights, from_text(parse_quantize));
  settings.add("kv_type", config.precision.kv, from_text(parse_kv_type));
  settings.add("tls", config.tls, read_folder);
  settings.add("trusted_network", config.trusted_network, from_text(parse_switch));
  settings.add("chat_template", config.chat_template, read_folder);
  settings.add("tool_format", config.tool_format, one_of(tool_format_names()));
  settings.add("reasoning_format", config.reasoning_format, one_of(reasoning_format_names()));
  settings.add("cors", config.cors_origins, read_origins);
  settings.add("log_format", config.log_format, one_of({"text", "json"}));

  for (auto& [pool, pool_config] : config.pools) add_pool_keys(settings, pool, pool_config, precisions[pool]);
  add_store_keys(settings, config.pools.at(Pool::kv_store));
  add_draft_keys(settings, config.pools.at(Pool::draft));

  settings.add("routing.disaggregate", config.routing.disaggregate, from_text(parse_disaggregate));
  settings.add("routing.policy", config.routing.policy, from_text(parse_routing_policy));
  settings.add("routing.max_queue", config.routing.max_queue, count_from(0, 1'000'000));
  settings.add("routing.max_wait", config.routing.max_wait, from_text(parse_wait));
}

// When the system chooses the one port, or there is no next one, it chooses the other too.
Address default_admin(const Address& listen) {
  return {loopback, static_cast<uint16_t>(listen.port == 0 || listen.port == UINT16_MAX ? 0 : listen.port + 1)};
}

void fill_defaults(const Settings& settings, ClusterConfig& config, DeviceKind device) {
  if (!settings.written("admin")) config.admin = default_admin(config.listen);
  if (!settings.written("state_dir")) config.state_dir = default_state_dir(config.listen.port);

  const auto written = [&](Pool pool) { return settings.written(path_of(pool)); };
  const bool has_pools = std::ranges::any_of(config.pools, [&](const auto& entry) { return written(entry.first); });
  for (auto& [pool, pool_config] : config.pools) {
    const bool present = written(pool) || pool == Pool::router || (pool == Pool::decode && !has_pools);
    if (!settings.written(path_of(pool) + ".replicas")) pool_config.replicas = present ? 1 : 0;
    if (!settings.written(path_of(pool) + ".device")) pool_config.device = device;
  }
}

Status check_addresses(const Settings& settings, const Address& listen, const Address& admin) {
  if (!collide(listen, admin)) return {};
  return settings.locate("admin", bad_input("port ", admin.port, " is taken by listen; give admin a port of its own"));
}

Status check_replicas(const Settings& settings, const ClusterConfig& config) {
  if (config.pools.at(Pool::router).replicas == 0) {
    return settings.locate("pools.router.replicas", bad_input("no router would take requests; write 1 or more"));
  }
  if (config.pools.at(Pool::decode).replicas == 0) {
    return settings.locate(settings.written("pools.decode") ? "pools.decode.replicas" : "pools",
                           bad_input("there is no decode worker; write 'decode: {replicas: 1}' in pools"));
  }
  if (config.routing.disaggregate == Disaggregate::always && config.pools.at(Pool::prefill).replicas == 0) {
    return settings.locate("routing.disaggregate",
                           bad_input("'always' needs a prefill worker; write 'prefill: {replicas: 1}' in pools, "
                                     "or choose auto"));
  }
  return {};
}

// Resolved, so that ".." means what it does to the shell.
fs::path folder_of(const fs::path& file) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(file, ignored).parent_path(), ignored);
}

// A double-quoted YAML scalar.
std::string in_quotes(std::string_view text) {
  std::string escaped;
  for (const uint8_t byte : text) {
    const bool plain = byte >= ' ' && byte != '"' && byte != '\\' && byte != 0x7f;
    escaped += plain ? std::string(1, static_cast<char>(byte)) : "\\x" + to_hex(std::array{byte});
  }
  return concat('"', escaped, '"');
}

enum class ModelFolder : uint8_t { may_be_absent, must_exist };

Result<ClusterConfig> parse(const std::string& text, const fs::path& file, ModelFolder model_folder) {
  const YamlDocument document = TROUPE_TRY(parse_yaml(text, file, api_keys_key));
  const fs::path base = folder_of(file);

  ClusterConfig config{.listen = {loopback, 8000},
                       .pools = {{Pool::router, {}},
                                 {Pool::prefill, {}},
                                 {Pool::decode, {}},
                                 {Pool::kv_store, {.memory_bytes = GiB}},
                                 {Pool::draft, {.memory_bytes = 256 * MiB}}}};
  DeviceKind device = DeviceKind::automatic;
  PoolPrecisions precisions;
  std::deque<NodeConfig> nodes;
  AutoscaleConfig autoscale;
  const YamlNode* api_keys = nullptr;
  Settings settings(file.string());
  add_keys(settings, config, device, precisions, base);
  add_node_keys(settings, nodes);
  add_autoscale_keys(settings, autoscale);
  settings.add(api_keys_key, api_keys, [](const YamlNode& value) { return Result<const YamlNode*>(&value); });
  const Status read = document.root ? settings.read(*document.root) : Status();
  // First, since a key that has lost its indentation would be quoted as an unknown setting.
  if (api_keys) config.api_keys = TROUPE_TRY(read_api_keys(settings, *api_keys));
  if (!read) return read.error();
  config.nodes.assign(nodes.begin(), nodes.end());
  fill_defaults(settings, config, device);

  if (!settings.written("model")) {
    return settings.locate("model", bad_input(document.root ? "missing" : "missing, as the file is empty",
                                              "; add a line such as 'model: HuggingFaceTB/SmolLM2-135M-Instruct'"));
  }
  const auto location = locate_model(config.model, base);
  if (!location) return settings.locate("model", location.error());
  config.model_location = *location;
  if (model_folder == ModelFolder::must_exist) {
    if (const Status found = check_model_exists(config.model, base); !found)
      return settings.locate("model", found.error());
  }

  TROUPE_TRY(settle_drafts(settings, base, model_folder == ModelFolder::must_exist, config.pools.at(Pool::draft)));
  TROUPE_TRY(check_addresses(settings, config.listen, config.admin));
  TROUPE_TRY(settle_nodes(settings, config));
  TROUPE_TRY(check_replicas(settings, config));
  TROUPE_TRY(settle_workers(settings, precisions, config));
  TROUPE_TRY(settle_autoscale(settings, autoscale, config));
  return config;
}

}  // namespace

Result<std::string> read_config_text(const fs::path& file) {
  return read_yaml_file(file);
}

Result<ClusterConfig> parse_cluster_config(const std::string& text, const fs::path& file) {
  return parse(text, file, ModelFolder::may_be_absent);
}

Result<ClusterConfig> load_cluster_config(const fs::path& file) {
  return parse_cluster_config(TROUPE_TRY(read_config_text(file)), file);
}

Status check_model_folder(const std::string& text, const fs::path& file) {
  TROUPE_TRY(parse(text, file, ModelFolder::must_exist));
  return {};
}

std::string single_worker_config_text(const std::string& model, const Address& listen, DeviceKind device) {
  return concat("model: ", in_quotes(model), "\nlisten: ", in_quotes(to_string(listen)),
                "\ndevice: ", to_string(device), '\n');
}

}  // namespace troupe
