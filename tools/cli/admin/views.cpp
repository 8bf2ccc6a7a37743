#include "tools/cli/admin/views.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/layout.hpp"

namespace troupe::cli {
namespace {

using Keys = std::vector<std::string>;

std::string heading_of(std::string_view key) {
  std::string heading = label_of(key);
  for (char& letter : heading) letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
  return heading;
}

// A section with a column for each key. That of errors appears only if there are any.
std::string table_of(std::span<const Json> objects, Keys keys, const std::string& first_heading = "") {
  if (std::ranges::all_of(objects, [](const Json& object) { return text_in(object, "error").empty(); })) {
    std::erase(keys, "error");
  }
  Row headings;
  for (const std::string& key : keys) {
    headings.push_back(headings.empty() && !first_heading.empty() ? first_heading : heading_of(key));
  }
  std::vector<Row> rows;
  for (const Json& object : objects) {
    Row& row = rows.emplace_back();
    for (const std::string& key : keys) row.push_back(shown(object, key));
  }
  return section(headings, rows);
}

std::string summary(const Json& status) {
  const char* health = member(status, "healthy") == true ? "healthy" : "NOT HEALTHY";
  return for_terminal(concat(shown(status, "model"), " at ", shown(status, "listen"), ": ", health)) + '\n';
}

std::string autoscaling(const Json& report) {
  if (!report.is_object()) return "";
  if (text_in(report, "action").empty()) return "\nAutoscaling has not acted yet\n";
  const std::string line = concat("Autoscaling ", text_in(report, "action"), ' ',
                                  decimal(number_in(report, "seconds_ago"), 0), " s ago: ", text_in(report, "reason"));
  return concat('\n', for_terminal(line), '\n');
}

std::string pools(const Json& status) {
  return table_of(list_in(status, "pools"), {"name", "ready", "replicas"}, "POOL") +
         autoscaling(member(status, "autoscale"));
}

std::string tenants(const Json& status) {
  return table_of(list_in(status, "tenants"), {"name", "requests", "input_tokens", "cached_tokens", "output_tokens"},
                  "TENANT");
}

std::string share_of_blocks(const Json& worker, std::string_view kind) {
  const Json& blocks = member(worker, "blocks");
  const double total = number_in(blocks, "total");
  return total > 0 ? decimal(100 * number_in(blocks, kind) / total, 0) + '%' : "-";
}

std::string tokens_in_flight(const Json& worker) {
  double tokens = 0;
  for (const Json& sequence : list_in(worker, "sequences")) tokens += number_in(sequence, "tokens");
  return worker.contains("sequences") ? decimal(tokens, 0) : "-";
}

struct TokenRates {
  std::string prefill = "-";
  std::string output = "-";
};

// A restart begins the totals again, so they are compared only within one process.
TokenRates token_rates(const Json& worker, const Json* before, Duration elapsed) {
  if (!before || member(*before, "pid") != member(worker, "pid")) return {};
  if (!worker.contains("totals") || !before->contains("totals")) return {};
  const auto rate = [&](const char* group, const char* total) {
    return (number_in(member(worker, group), total) - number_in(member(*before, group), total)) / to_seconds(elapsed);
  };
  const double computed = rate("totals", "computed_tokens"), generated = rate("totals", "generated_tokens");
  const double rejected = rate("drafts", "drafted_tokens") - rate("drafts", "accepted_tokens");
  if (computed < 0 || generated < 0) return {};
  // Computed tokens count the steps of decoding too, and rejected drafts.
  return {decimal(std::max(0.0, computed - generated - rejected), 0), decimal(generated, 0)};
}

// "1 MiB of 1 GiB"
std::string use_of(const Json& tier) {
  if (number_in(tier, "budget_bytes") == 0) return "-";
  return concat(shown(tier, "used_bytes"), " of ", shown(tier, "budget_bytes"));
}

std::string stores(const Json& status) {
  std::vector<Row> rows;
  for (const Json& actor : list_in(status, "actors")) {
    if (text_in(actor, "pool") != "kv_store") continue;
    const Json &memory = member(actor, "memory"), &disk = member(actor, "disk");
    rows.push_back({shown(actor, "id"), shown(actor, "state"), use_of(memory), use_of(disk),
                    shown(memory, "hit_blocks"), shown(disk, "hit_blocks")});
  }
  return section({"STORE", "STATE", "MEMORY", "DISK", "MEMORY HITS", "DISK HITS"}, rows);
}

std::string hit_rate(const Json& reuse) {
  return member(reuse, "hit_rate").is_number() ? percent(number_in(reuse, "hit_rate")) : "-";
}

std::string cache_of_workers(const Json& stats) {
  std::vector<Json> rows;
  for (const Json& worker : list_in(stats, "workers")) {
    if (worker.is_object()) rows.emplace_back(worker)["use"] = use_of(worker);
  }
  return table_of(rows,
                  {"id", "use", "blocks", "evicted_blocks", "lent_blocks", "deposited_blocks", "undeposited_blocks",
                   "failed_pulls", "error"},
                  "WORKER");
}

std::string cache_of_stores(const Json& stats) {
  std::vector<Json> tiers, totals;
  for (const Json& store : list_in(stats, "stores")) {
    for (const char* key : {"memory", "disk"}) {
      const Json& tier = member(store, key);
      if (number_in(tier, "budget_bytes") == 0) continue;
      Json& row = tiers.emplace_back(tier);
      row.update({{"id", member(store, "id")}, {"tier", key}, {"use", use_of(tier)}});
    }
    Json& row = totals.emplace_back(member(store, "totals").is_object() ? member(store, "totals") : Json::object());
    row.update({{"id", member(store, "id")}, {"error", member(store, "error")}});
  }
  return table_of(tiers, {"id", "tier", "use", "blocks", "hit_blocks", "evicted_blocks"}, "STORE") +
         table_of(totals,
                  {"id", "missed_blocks", "expired_blocks", "failed_pulls", "read_errors", "write_errors",
                   "damaged_records", "error"},
                  "STORE");
}

std::string divergence_of(const Json& divergence) {
  const std::string message =
      number_in(divergence, "message") < 0
          ? ""
          : concat(", in messages[", shown(divergence, "message"), "] (", shown(divergence, "role"), ')');
  return concat("at token ", shown(divergence, "token"), message, "; ", shown(divergence, "lost_tokens"), " tokens of ",
                shown(divergence, "previous_request"), " could not be reused");
}

std::string indented_lines(const std::string& text) {
  std::istringstream lines(text);
  std::string indented;
  for (std::string line; std::getline(lines, line);) indented += "  " + for_terminal(line) + '\n';
  return indented;
}

}  // namespace

std::string status_view(const Json& status) {
  std::vector<Json> actors;
  for (const Json& actor : list_in(status, "actors")) {
    if (!actor.is_object()) continue;
    Json& row = actors.emplace_back(actor);
    row["kv_in_use"] = share_of_blocks(actor, "pinned");
    row["kv_cached"] = share_of_blocks(actor, "cached");
  }
  return summary(status) + table_of(list_in(status, "nodes"), {"name", "address", "state", "error"}, "NODE") +
         pools(status) +
         table_of(actors, {"id", "pool", "node", "state", "requests", "queued", "kv_in_use", "kv_cached", "error"},
                  "ACTOR") +
         stores(status) + tenants(status);
}

std::string actors_view(const Json& actors) {
  if (!actors.is_array() || actors.empty()) return "no actors\n";
  return table_of(actors.get_ref<const Json::array_t&>(), {"id", "pool", "node", "pid", "state", "restarts", "error"})
      .substr(1);
}

std::string details_view(const Json& object) {
  std::vector<Row> fields;
  std::string sections;
  for (const auto& field : object.items()) {
    const std::string label = label_of(field.key());
    const auto items = list_in(object, field.key());
    const std::string text = shown(object, field.key());
    if (!items.empty() && items[0].is_object()) {
      Keys keys;
      for (const auto& column : items[0].items()) keys.push_back(column.key());
      sections += concat('\n', for_terminal(label), ':', table_of(items, keys));
    } else if (text.find('\n') != std::string::npos) {
      sections += concat('\n', for_terminal(label), ":\n", indented_lines(text));
    } else if (!items.empty() && items[0].is_string()) {
      for (const Json& item : items) {
        fields.push_back({&item == items.data() ? label : "", item.is_string() ? item.get<std::string>() : "-"});
      }
    } else {
      fields.push_back({label, text});
    }
  }
  return aligned(fields) + sections;
}

std::string trace_view(const Json& trace) {
  Json worded = trace;
  if (const Json& divergence = member(trace, "divergence"); divergence.is_object()) {
    worded["divergence"] = divergence_of(divergence);
  }
  return details_view(worded);
}

std::string cache_view(const Json& stats) {
  std::string text = concat("hit rate ", hit_rate(stats), ": ", shown(stats, "reused_tokens"), " of ",
                            shown(stats, "prompt_tokens"), " prompt tokens were reused");
  if (!list_in(stats, "silent_routers").empty()) text += ", not counting " + shown(stats, "silent_routers");
  std::vector<Row> tiers;
  for (const Json& tier : list_in(stats, "tiers")) {
    tiers.push_back({shown(tier, "name"), shown(tier, "reused_tokens"), hit_rate(tier)});
  }
  return for_terminal(text) + '\n' + section({"TIER", "REUSED TOKENS", "HIT RATE"}, tiers) + cache_of_workers(stats) +
         cache_of_stores(stats);
}

std::string cleared_view(const Json& answer) {
  const std::string tenant = text_in(answer, "tenant"), note = text_in(answer, "note");
  const std::string text =
      concat("cleared ", shown(answer, "blocks"), number_in(answer, "blocks") == 1 ? " block" : " blocks",
             tenant.empty() ? "" : " of tenant " + tenant);
  return for_terminal(text) + '\n' + (note.empty() ? "" : "note: " + for_terminal(note) + '\n');
}

std::string pair_name(const Json& pair) {
  return for_terminal(concat(shown(pair, "from"), " -> ", shown(pair, "to")));
}

std::string fabric_pair_view(const Json& pair) {
  const std::string error = text_in(pair, "error");
  std::string outcome = error.empty() ? concat(shown(pair, "transport"), ", ", shown(pair, "bytes_per_second"), ", ",
                                               shown(pair, "bytes"), " verified")
                                      : "FAILED: " + error;
  if (!text_in(pair, "all_reduce").empty()) outcome += concat("; all-reduce verified over ", shown(pair, "all_reduce"));
  if (!text_in(pair, "gpu_transfer").empty()) outcome += concat("; GPU to GPU ", shown(pair, "gpu_transfer"));
  return concat(pair_name(pair), ": ", for_terminal(outcome), '\n');
}

std::string changes_view(const Json& answer) {
  std::string text;
  for (const Json& line : list_in(answer, "changes")) {
    if (line.is_string()) text += for_terminal(line.get<std::string>()) + '\n';
  }
  return text.empty() ? "nothing to change\n" : text;
}

std::string top_view(const Json& status, const Json& earlier, Duration elapsed) {
  std::map<std::string, const Json*> earlier_actors;
  for (const Json& actor : list_in(earlier, "actors")) earlier_actors[text_in(actor, "id")] = &actor;

  std::vector<Row> workers, routers;
  for (const Json& actor : list_in(status, "actors")) {
    const std::string id = text_in(actor, "id"), pool = text_in(actor, "pool");
    const Json& totals = member(actor, "totals");
    if (pool == "router") {
      routers.push_back({id, shown(actor, "state"), shown(actor, "requests"), shown(actor, "queued"),
                         shown(totals, "completed"), shown(totals, "failed"), shown(totals, "failovers")});
    } else if (pool == "prefill" || pool == "decode") {
      const TokenRates rates = token_rates(actor, earlier_actors[id], elapsed);
      workers.push_back({id, pool, shown(actor, "state"), shown(actor, "requests"), tokens_in_flight(actor),
                         share_of_blocks(actor, "pinned"), share_of_blocks(actor, "cached"), rates.prefill,
                         rates.output});
    }
  }
  return summary(status) + pools(status) +
         section({"WORKER", "POOL", "STATE", "REQS", "TOKENS", "KV USED", "CACHED", "PREFILL/S", "OUTPUT/S"}, workers) +
         section({"ROUTER", "STATE", "REQS", "QUEUED", "COMPLETED", "FAILED", "FAILOVERS"}, routers) + stores(status) +
         tenants(status);
}

}  // namespace troupe::cli
