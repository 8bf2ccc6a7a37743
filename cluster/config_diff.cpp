#include "cluster/config_diff.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/units.hpp"

namespace troupe {
namespace {

const std::string unset = "(none)";

struct Setting {
  std::string value = unset;
  bool needs_restart = false;  // to change its value; a node may still come or go
};

using SettingsByKey = std::map<std::string, Setting>;

struct Change {
  std::string key;
  Setting from;
  Setting to;
};

std::string list_of(const auto& items) {
  std::string text;
  for (const auto& item : items) text += concat(text.empty() ? "" : ", ", item);
  return concat('[', text, ']');
}

// Rounding would hide a small change.
std::string exact_size(uint64_t bytes) {
  const auto rounded = parse_size(format_size(bytes));
  return rounded && *rounded == bytes ? format_size(bytes) : concat(bytes, " B");
}

void add_pool(SettingsByKey& settings, Pool pool, const PoolConfig& config) {
  const auto set = [&](const char* name, const auto& value) {
    settings[concat("pools.", to_string(pool), '.', name)] = {concat(value)};
  };
  set("replicas", config.replicas);
  set("nodes", list_of(config.nodes));
  if (pool == Pool::kv_store) {
    set("memory", exact_size(config.memory_bytes));
    if (config.disk_bytes > 0) set("disk", exact_size(config.disk_bytes));
    if (config.max_age) set("max_age", concat(std::chrono::duration<double>(*config.max_age).count(), 's'));
  }
  if (pool == Pool::draft) {
    set("method", to_string(config.draft.method));
    set("tokens", config.draft.tokens == 0 ? "auto" : concat(config.draft.tokens));
    set("memory", exact_size(config.memory_bytes));
    if (!config.draft.model.empty()) set("model", config.draft.model);
  } else if (!runs_model(pool)) {
    return;
  }
  set("device", to_string(config.device));
  if (config.threads) set("threads", *config.threads);
  if (!config.cpus.empty()) set("cpus", list_of(config.cpus));
  if (!config.gpus.empty()) set("gpus", list_of(config.gpus));
  set("tensor_parallel", config.parallelism.tensor);
  set("pipeline_parallel", config.parallelism.pipeline);
  set("expert_parallel", config.parallelism.expert);
  set("nodes_per_replica", config.nodes_per_replica);
  if (config.kv_cache_bytes) set("kv_cache", exact_size(*config.kv_cache_bytes));
  set("max_batch", config.max_batch);
  set("chunk_tokens", config.chunk_tokens);
}

void add_autoscale(SettingsByKey& settings, const AutoscaleConfig& config) {
  settings["autoscale.first_token"] = {concat(to_seconds(config.first_token), 's')};
  settings["autoscale.per_token"] = {concat(to_seconds(config.per_token), 's')};
  settings["autoscale.interval"] = {concat(to_seconds(config.interval), 's')};
  for (const auto& [name, bounds] :
       {std::pair("workers", config.workers), {"prefill", config.prefill}, {"decode", config.decode}}) {
    settings[concat("autoscale.min_", name)] = {concat(bounds.least)};
    settings[concat("autoscale.max_", name)] = {concat(bounds.most)};
  }
}

SettingsByKey flatten(const ClusterConfig& config) {
  const bool elsewhere = config.model_location != config.model;
  SettingsByKey settings = {
      {"model", {elsewhere ? concat(config.model, " (", config.model_location, ')') : config.model, true}},
      {"listen", {to_string(config.listen), true}},
      {"admin", {to_string(config.admin), true}},
      {"state_dir", {config.state_dir.string(), true}},
      {"tls", {config.tls ? config.tls->string() : unset, true}},
      {"nodes", {config.nodes.front().name + " first", true}},
      {"chat_template", {config.chat_template ? config.chat_template->string() : unset, true}},
      {"tool_format", {config.tool_format, true}},
      {"reasoning_format", {config.reasoning_format, true}},
      {"cors", {list_of(config.cors_origins), true}},
      {"log_format", {config.log_format, true}},
      {"quantize", {concat(to_string(config.precision.weights)), true}},
      {"kv_type", {concat(to_string(config.precision.kv)), true}},
      // Its KV is part of every block.
      {"pools.draft's EAGLE-3 head",
       {config.draft().method == DraftMethod::eagle3 ? config.draft().model : unset, true}},
      {"trusted_network", {config.trusted_network ? "true" : "false"}},
      {"routing.disaggregate", {concat(to_string(config.routing.disaggregate))}},
      {"routing.policy", {concat(to_string(config.routing.policy))}},
      {"routing.max_queue", {concat(config.routing.max_queue)}},
  };
  if (config.routing.max_wait) {
    settings["routing.max_wait"] = {concat(std::chrono::duration<double>(*config.routing.max_wait).count(), 's')};
  }
  for (const NodeConfig& node : config.nodes) {
    settings["nodes." + node.name + ".address"] = {to_string(node.address), true};
    if (!node.ssh.empty()) settings["nodes." + node.name + ".ssh"] = {node.ssh};
    if (!node.binary.empty()) settings["nodes." + node.name + ".binary"] = {node.binary};
  }
  for (const auto& [pool, pool_config] : config.pools) add_pool(settings, pool, pool_config);
  if (config.autoscale) add_autoscale(settings, *config.autoscale);
  return settings;
}

std::vector<Change> compare(const ClusterConfig& from, const ClusterConfig& to) {
  SettingsByKey before = flatten(from), after = flatten(to);
  for (const auto& [key, setting] : after) before.try_emplace(key);
  std::vector<Change> changes;
  for (const auto& [key, setting] : before) {
    if (setting.value != after[key].value) changes.push_back({key, setting, after[key]});
  }
  return changes;
}

// By tenant, how many keys `config` has that `other` lacks.
std::map<std::string, int32_t> keys_only_in(const ClusterConfig& config, const ClusterConfig& other) {
  std::set<std::pair<std::string_view, std::string_view>> known;
  for (const ApiKey& key : other.api_keys) known.emplace(key.tenant, key.key);
  std::map<std::string, int32_t> counts;
  for (const ApiKey& key : config.api_keys) {
    if (!known.contains({key.tenant, key.key})) ++counts[key.tenant];
  }
  return counts;
}

}  // namespace

std::vector<std::string> describe_changes(const ClusterConfig& from, const ClusterConfig& to) {
  std::vector<std::string> lines;
  for (const Change& change : compare(from, to)) {
    lines.push_back(concat(change.key, ": ", change.from.value, " -> ", change.to.value));
  }
  const auto describe_keys = [&](const std::map<std::string, int32_t>& counts, const char* verb) {
    for (const auto& [tenant, count] : counts) {
      lines.push_back(concat("api_keys.", tenant, ": ", count, count == 1 ? " key " : " keys ", verb));
    }
  };
  describe_keys(keys_only_in(from, to), "removed");
  describe_keys(keys_only_in(to, from), "added");
  return lines;
}

Status check_applicable(const ClusterConfig& from, const ClusterConfig& to) {
  for (const Change& change : compare(from, to)) {
    if (!change.from.needs_restart || !change.to.needs_restart) continue;
    return unsupported(change.key, ": cannot change from ", change.from.value, " to ", change.to.value,
                       " in a running cluster; restart it with `troupe down` and `troupe up`")
        .about(change.key);
  }
  return {};
}

}  // namespace troupe
