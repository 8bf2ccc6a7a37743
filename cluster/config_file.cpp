// cluster.yaml's keys, their defaults, and the checks that span several of them.

#include <algorithm>

#include "cluster/config.hpp"
#include "cluster/config_values.hpp"
#include "cluster/settings.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int32_t max_replicas = 1024;
constexpr int32_t max_threads = 1024;
const std::string loopback = "127.0.0.1";

std::string path_of(Pool pool) {
  return concat("pools.", to_string(pool));
}

Error not_built(std::string_view feature) {
  return unsupported("this version of Troupe has no ", feature, "; remove the key");
}

Status read_parallel_degree(const YamlNode& value) {
  if (TROUPE_TRY(count_from(1, max_replicas)(value)) == 1) return {};
  return unsupported("this version of Troupe cannot split a model over ranks; write 1, and raise replicas instead");
}

void add_pool_keys(Settings& settings, Pool pool, PoolConfig& config) {
  const std::string section = path_of(pool) + ".";
  settings.add(section + "replicas", config.replicas, count_from(0, max_replicas));
  settings.refuse(section + "nodes", not_built("clusters of several machines"));

  const auto worker_key = [&](const char* name, auto& field, auto reader) {
    if (pool == Pool::router) {
      settings.refuse(section + name,
                      bad_input("a router runs no model; move the key to pools.prefill or pools.decode"));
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

  settings.refuse(section + "gpus", not_built("GPU back end"));
  settings.refuse(section + "quantize", not_built("quantisation"));
  if (pool == Pool::router) return;
  for (const char* name : {"tensor_parallel", "pipeline_parallel", "expert_parallel"}) {
    settings.add_key(section + name, read_parallel_degree);
  }
}

void add_keys(Settings& settings, ClusterConfig& config, DeviceKind& device, const fs::path& base) {
  settings.add("model", config.model, read_text);
  settings.add("listen", config.listen, from_text(parse_address));
  settings.add("admin", config.admin, from_text(parse_address));
  settings.add("state_dir", config.state_dir, from_text([base](const auto& text) { return parse_folder(text, base); }));
  settings.add("device", device, from_text(parse_device_kind));
  settings.refuse("nodes", not_built("clusters of several machines"));

  for (auto& [pool, pool_config] : config.pools) add_pool_keys(settings, pool, pool_config);
  settings.refuse("pools.kv_store", not_built("KV store"));
  settings.refuse("pools.draft", not_built("speculative decoding"));

  settings.add("routing.disaggregate", config.routing.disaggregate, from_text(parse_disaggregate));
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
  const auto host = [](const Address& address) { return address.host == "localhost" ? loopback : address.host; };
  const auto everywhere = [](const Address& address) { return address.host == "0.0.0.0" || address.host == "::"; };
  const bool same_host = host(listen) == host(admin) || everywhere(listen) || everywhere(admin);
  if (listen.port == 0 || listen.port != admin.port || !same_host) return {};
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

Status check_cores(const Settings& settings, const ClusterConfig& config) {
  std::map<int32_t, Pool> owners;
  for (const auto& [pool, pool_config] : config.pools) {
    if (pool_config.cpus.empty() || pool_config.replicas == 0) continue;
    const std::string path = path_of(pool) + ".cpus";
    const int32_t needed = pool_config.replicas * pool_config.threads.value_or(1);
    if (needed > std::ssize(pool_config.cpus)) {
      return settings.locate(path, bad_input("lists ", pool_config.cpus.size(), " of the ", needed,
                                             " cores that replicas times threads needs; list more, or lower those"));
    }
    for (const int32_t core : pool_config.cpus) {
      if (const auto [owner, is_new] = owners.emplace(core, pool); !is_new) {
        return settings.locate(path, bad_input("core ", core, " is also in ", path_of(owner->second),
                                               ".cpus; give each pool cores of its own"));
      }
    }
  }
  return {};
}

// Resolved, so that ".." means what it does to the shell.
fs::path folder_of(const fs::path& file) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(file, ignored).parent_path(), ignored);
}

}  // namespace

Result<ClusterConfig> load_cluster_config(const fs::path& file) {
  const YamlDocument document = TROUPE_TRY(load_yaml(file));
  const fs::path base = folder_of(file);

  ClusterConfig config{.listen = {loopback, 8000},
                       .pools = {{Pool::router, {}}, {Pool::prefill, {}}, {Pool::decode, {}}}};
  DeviceKind device = DeviceKind::automatic;
  Settings settings(file.string());
  add_keys(settings, config, device, base);
  if (document.root) TROUPE_TRY(settings.read(*document.root));
  fill_defaults(settings, config, device);

  if (!settings.written("model")) {
    return settings.locate("model", bad_input(document.root ? "missing" : "missing, as the file is empty",
                                              "; add a line such as 'model: HuggingFaceTB/SmolLM2-135M-Instruct'"));
  }
  const auto location = locate_model(config.model, base);
  if (!location) return settings.locate("model", location.error());
  config.model_location = *location;

  TROUPE_TRY(check_addresses(settings, config.listen, config.admin));
  TROUPE_TRY(check_replicas(settings, config));
  TROUPE_TRY(check_cores(settings, config));
  return config;
}

ClusterConfig single_worker_config(const std::string& model, const Address& listen, DeviceKind device) {
  // A model that cannot be found is reported when it is opened.
  const fs::path base = folder_of(".");
  const auto location = locate_model(model, base);
  return {.model = model,
          .model_location = location ? *location : model,
          .listen = listen,
          .admin = default_admin(listen),
          .state_dir = default_state_dir(listen.port),
          .pools = {{Pool::router, {1, device}}, {Pool::prefill, {0, device}}, {Pool::decode, {1, device}}}};
}

}  // namespace troupe
