#include "api/admin_cache.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cluster/spelling.hpp"

namespace troupe::admin {
namespace {

uint64_t count_at(const Json& actor, const std::string& pointer) {
  return actor.value(Json::json_pointer(pointer), uint64_t{0});
}

Json row_of(const Json& actor, std::initializer_list<const char*> details) {
  Json row = Json::object();
  for (const char* key : {"id", "node", "state", "error"}) row[key] = actor.value(key, Json());
  for (const char* key : details) row[key] = actor.value(key, Json());
  return row;
}

Json worker_row(const Json& worker) {
  Json row = row_of(worker, {});
  if (!worker.contains("blocks")) return row;
  const uint64_t block_bytes = count_at(worker, "/block_bytes");
  const uint64_t blocks = count_at(worker, "/blocks/cached") + count_at(worker, "/blocks/pinned");
  row["budget_bytes"] = count_at(worker, "/blocks/total") * block_bytes;
  row["used_bytes"] = blocks * block_bytes;
  row["blocks"] = blocks;
  for (const std::string total :
       {"evicted_blocks", "lent_blocks", "deposited_blocks", "undeposited_blocks", "failed_pulls"}) {
    row[total] = count_at(worker, "/totals/" + total);
  }
  return row;
}

Json reuse_of(const Json& actors) {
  const auto sum = [&](const std::string& pointer) {
    uint64_t total = 0;
    for (const Json& actor : actors) total += actor["pool"] == "router" ? count_at(actor, pointer) : 0;
    return total;
  };
  const uint64_t prompt_tokens = sum("/totals/prompt_tokens");
  const auto share = [&](uint64_t tokens) {
    return prompt_tokens == 0 ? Json() : Json(static_cast<double>(tokens) / static_cast<double>(prompt_tokens));
  };
  Json tiers = Json::array();
  uint64_t reused_tokens = 0;
  for (const std::string tier : {"worker", "peer", "memory", "disk"}) {
    const uint64_t tokens = sum("/totals/reused_tokens/" + tier);
    tiers.push_back({{"name", tier}, {"reused_tokens", tokens}, {"hit_rate", share(tokens)}});
    reused_tokens += tokens;
  }
  return {{"prompt_tokens", prompt_tokens},
          {"reused_tokens", reused_tokens},
          {"hit_rate", share(reused_tokens)},
          {"tiers", tiers}};
}

}  // namespace

Json cache_stats(const Json& actors) {
  Json workers = Json::array(), stores = Json::array(), silent_routers = Json::array();
  for (const Json& actor : actors) {
    const Json& pool = actor["pool"];
    if (pool == "prefill" || pool == "decode") workers.push_back(worker_row(actor));
    if (pool == "kv_store") stores.push_back(row_of(actor, {"stored_blocks", "memory", "disk", "totals"}));
    if (pool == "router" && !actor.contains("totals")) silent_routers.push_back(actor["id"]);
  }
  Json stats = reuse_of(actors);
  stats.update({{"silent_routers", silent_routers}, {"workers", workers}, {"stores", stores}});
  return stats;
}

Result<Json> clearing_outcome(const ClearCache& command, const std::vector<ApiKey>& api_keys, const Json& actors) {
  uint64_t blocks = 0;
  std::string failures;
  for (const Json& actor : actors) {
    blocks += count_at(actor, "/blocks");
    if (!actor.contains("error")) continue;
    failures += concat(failures.empty() ? "" : ", ", actor.value("id", ""), " (", actor.value("error", ""), ')');
  }
  if (!failures.empty()) {
    return unavailable("not cleared: ", failures, "; the others dropped ", blocks, blocks == 1 ? " block" : " blocks");
  }
  Json outcome{{"tenant", nullptr}, {"blocks", blocks}, {"actors", actors}, {"note", nullptr}};
  if (!command.tenant) return outcome;
  const std::string& tenant = *command.tenant;
  outcome["tenant"] = tenant;
  if (api_keys.empty() ? tenant != "default" : std::ranges::count(api_keys, tenant, &ApiKey::tenant) == 0) {
    outcome["note"] = concat("the cluster's file has no tenant '", printable(tenant), "'",
                             api_keys.empty() ? "; without api_keys, every request's tenant is 'default'" : "");
  }
  return outcome;
}

}  // namespace troupe::admin
