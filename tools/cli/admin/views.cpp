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

std::string pools(const Json& status) {
  return table_of(list_in(status, "pools"), {"name", "ready", "replicas"}, "POOL");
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
  const auto rate = [&](const char* total) {
    return (number_in(member(worker, "totals"), total) - number_in(member(*before, "totals"), total)) /
           to_seconds(elapsed);
  };
  const double computed = rate("computed_tokens"), generated = rate("generated_tokens");
  if (computed < 0 || generated < 0) return {};
  // Computed tokens count the steps of decoding too.
  return {decimal(std::max(0.0, computed - generated), 0), decimal(generated, 0)};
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
         tenants(status);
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
         section({"ROUTER", "STATE", "REQS", "QUEUED", "COMPLETED", "FAILED", "FAILOVERS"}, routers) + tenants(status);
}

}  // namespace troupe::cli
