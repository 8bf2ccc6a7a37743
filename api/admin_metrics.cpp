#include "api/admin_metrics.hpp"

#include <prometheus/text_serializer.h>

#include <array>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

namespace troupe::admin {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using Type = prometheus::MetricType;

struct Metric {
  const char* name;  // vLLM's, where it has one for the same thing
  Type type;
  const char* help;
};

// A metric that is one field of an actor's report. With a label, the field holds a value for each of its names.
struct Field {
  Metric metric;
  const char* pointer;
  const char* label = nullptr;
};

constexpr Type counter = Type::Counter, gauge = Type::Gauge, histogram = Type::Histogram;

// clang-format off
constexpr std::array router_fields{
  Field{{"time_to_first_token_seconds", histogram, "Time to a request's first token."}, "/measures/first_token"},
  Field{{"inter_token_latency_seconds", histogram, "Time between a stream's steps."}, "/measures/between_tokens"},
  Field{{"request_time_per_output_token_seconds", histogram, "A request's mean time for each token after its first."},
        "/measures/per_token"},
  Field{{"e2e_request_latency_seconds", histogram, "Time to a request's end."}, "/measures/whole"},
  Field{{"request_queue_time_seconds", histogram, "Time until a worker admits a request."}, "/measures/queued"},
  Field{{"request_prefill_time_seconds", histogram, "Time from admission to the first token."}, "/measures/prefill"},
  Field{{"request_decode_time_seconds", histogram, "Time from the first token to the last."}, "/measures/decode"},
  Field{{"request_prompt_tokens", histogram, "Tokens in a request's prompts."}, "/measures/prompt_tokens"},
  Field{{"request_generation_tokens", histogram, "Tokens in a request's replies."}, "/measures/reply_tokens"},
  Field{{"num_requests_waiting", gauge, "Requests that wait for a worker."}, "/waiting_requests"},
  Field{{"request_success_total", counter, "Replies that came to their end."}, "/measures/finishes", "finished_reason"},
  Field{{"request_cancelled_total", counter, "Requests whose client hung up."}, "/totals/cancelled"},
  Field{{"request_failure_total", counter, "Valid requests that were refused or failed."}, "/totals/failed"},
  Field{{"http_responses_total", counter, "Replies of the API, except health checks."}, "/measures/replies", "status"},
  Field{{"prompt_tokens_total", counter, "Prompt tokens of ended requests, cached ones too."}, "/totals/prompt_tokens"},
  Field{{"generation_tokens_total", counter, "Tokens generated."}, "/measures/generated_tokens"},
  Field{{"prefix_cache_queries_total", counter, "Prompt tokens looked for in the cache."}, "/totals/prompt_tokens"},
  Field{{"prefix_cache_hits_total", counter, "Prompt tokens found in the cache."}, "/totals/reused_tokens", "tier"},
  Field{{"recomputed_tokens_total", counter, "Tokens computed after a failed transfer."}, "/totals/recomputed_tokens"},
  Field{{"failovers_total", counter, "Streams that went on after losing their worker."}, "/totals/failovers"},
  Field{{"moves_total", counter, "Streams that left a draining worker."}, "/totals/moves"},
};

constexpr Metric failed_transfers{"kv_transfer_failures_total", counter, "Pulls of KV that failed."};

constexpr std::array worker_fields{
  Field{{"worker_requests", gauge, "Requests on the worker."}, "/requests"},
  Field{{"worker_steps_total", counter, "Steps of the model."}, "/totals/steps"},
  Field{{"worker_computed_tokens_total", counter, "Tokens put through the model."}, "/totals/computed_tokens"},
  Field{{"worker_prefill_seconds_total", counter, "Time spent on prompts."}, "/totals/prompt_seconds"},
  Field{{"worker_decode_seconds_total", counter, "Time spent on replies."}, "/totals/decode_seconds"},
  Field{{"num_preemptions_total", counter, "Sequences set aside for want of KV."}, "/totals/preemptions"},
  Field{{"kv_evicted_blocks_total", counter, "Blocks evicted from the worker's pool."}, "/totals/evicted_blocks"},
  Field{{"kv_deposited_blocks_total", counter, "Blocks sent to stores."}, "/totals/deposited_blocks"},
  Field{{"kv_undeposited_blocks_total", counter, "Blocks that reached no store."}, "/totals/undeposited_blocks"},
  Field{{"kv_transfers_total", counter, "Pulls of KV into the worker."}, "/totals/pulls"},
  Field{{"kv_transfer_bytes_total", counter, "Bytes in those pulls."}, "/totals/pulled_bytes"},
  Field{{"kv_transfer_seconds_total", counter, "Time that those pulls took."}, "/totals/pull_seconds"},
  Field{failed_transfers, "/totals/failed_pulls"},
  Field{{"spec_decode_num_draft_tokens_total", counter, "Drafted tokens checked."}, "/drafts/drafted_tokens"},
  Field{{"spec_decode_num_accepted_tokens_total", counter, "Drafted tokens accepted."}, "/drafts/accepted_tokens"},
};

constexpr std::array store_fields{
  Field{{"store_received_blocks_total", counter, "Blocks that the store took."}, "/totals/received_blocks"},
  Field{{"store_missed_blocks_total", counter, "Blocks that were asked for and not held."}, "/totals/missed_blocks"},
  Field{failed_transfers, "/totals/failed_pulls"},
};

constexpr std::array tier_fields{
  Field{{"store_used_bytes", gauge, "Bytes in use in a store's tier."}, "/used_bytes"},
  Field{{"store_capacity_bytes", gauge, "The budget of a store's tier."}, "/budget_bytes"},
  Field{{"store_hit_blocks_total", counter, "Blocks lent from a store's tier."}, "/hit_blocks"},
  Field{{"store_evicted_blocks_total", counter, "Blocks evicted from a store's tier."}, "/evicted_blocks"},
};
// clang-format on

Labels with(Labels labels, const char* name, const std::string& value) {
  labels.push_back({name, value});
  return labels;
}

prometheus::ClientMetric::Histogram cumulative(const Json& counted) {
  prometheus::ClientMetric::Histogram sums{.sample_sum = counted["sum"]};
  const Json& bounds = counted["bounds"];
  for (const Json& count : counted["counts"]) {
    const size_t index = sums.bucket.size();
    sums.sample_count += count.get<uint64_t>();
    sums.bucket.push_back({sums.sample_count, index < bounds.size() ? bounds[index].get<double>()
                                                                    : std::numeric_limits<double>::infinity()});
  }
  return sums;
}

class Families {
 public:
  void add(const Metric& metric, const Labels& labels, const Json& value) {
    const auto [place, is_new] = places_.emplace(metric.name, families_.size());
    if (is_new) families_.push_back({std::string("troupe_") + metric.name, metric.help, metric.type});
    prometheus::ClientMetric& sample = families_[place->second].metric.emplace_back();
    sample.label = labels;
    if (metric.type == histogram) {
      sample.histogram = cumulative(value);
    } else {
      sample.counter.value = sample.gauge.value = value.is_boolean() ? value.get<bool>() : value.get<double>();
    }
  }

  void add_fields(std::span<const Field> fields, const Labels& labels, const Json& report) {
    for (const Field& field : fields) {
      const Json::json_pointer pointer(field.pointer);
      if (!report.contains(pointer)) continue;
      const Json& value = report[pointer];
      if (field.label == nullptr) {
        add(field.metric, labels, value);
      } else if (value.is_array()) {
        for (const Json& named : value) add(field.metric, with(labels, field.label, named["name"]), named["count"]);
      } else {
        for (const auto& [name, count] : value.items()) add(field.metric, with(labels, field.label, name), count);
      }
    }
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
  std::map<std::string_view, size_t> places_;
};

void add_router(Families& families, const Labels& labels, const Json& router) {
  families.add_fields(router_fields, labels, router);
  families.add({"num_requests_running", gauge, "Live requests that have a worker."}, labels,
               router.value("requests", 0) - router.value("waiting_requests", 0));
}

void add_worker(Families& families, const Labels& labels, const Json& worker) {
  families.add_fields(worker_fields, labels, worker);
  const Json& blocks = worker["blocks"];
  families.add({"kv_cache_usage_perc", gauge, "The share of the worker's KV that is pinned, from 0 to 1."}, labels,
               blocks.value("pinned", 0.0) / blocks.value("total", 1.0));
  for (const char* state : {"free", "cached", "pinned"}) {
    families.add({"kv_cache_blocks", gauge, "The worker's blocks of KV."}, with(labels, "state", state), blocks[state]);
  }
}

void add_store(Families& families, const Labels& labels, const Json& store) {
  families.add_fields(store_fields, labels, store);
  for (const char* tier : {"memory", "disk"}) families.add_fields(tier_fields, with(labels, "tier", tier), store[tier]);
  for (const auto& [kind, total] :
       {std::pair("read", "read_errors"), {"write", "write_errors"}, {"damaged", "damaged_records"}}) {
    families.add({"store_errors_total", counter, "Faults of the store's disk."}, with(labels, "kind", kind),
                 store["totals"][total]);
  }
}

void add_actor(Families& families, Labels labels, const Json& actor, bool node_is_connected) {
  const std::string pool = actor["pool"];
  labels.insert(labels.end(), {{"actor", actor["id"]}, {"pool", pool}, {"node", actor["node"]}});
  const bool is_up = (actor["state"] == "ready" || actor["state"] == "draining") && actor["error"].is_null();
  families.add({"actor_up", gauge, "Whether the process runs and answers."}, labels, is_up);
  // Its agent has the count, and a 0 meanwhile would look like a reset.
  if (!node_is_connected) return;
  if (actor.contains("start_time")) {
    families.add({"node_start_time_seconds", gauge, "When the node's agent started, in Unix time."}, labels,
                 actor["start_time"]);
  }
  families.add({"actor_restarts_total", counter, "Times that its agent restarted it."}, labels, actor["restarts"]);
  if (!actor.contains("totals")) return;
  if (pool == "router") add_router(families, labels, actor);
  if (pool == "prefill" || pool == "decode") add_worker(families, labels, actor);
  if (pool == "kv_store") add_store(families, labels, actor);
}

}  // namespace

std::string metrics_text(const Json& status) {
  // A folder's name need not be UTF-8, and a label must be.
  const Labels model{{"model_name", Json::parse(json_text(status["model"]))}};
  Families families;
  families.add({"healthy", gauge, "Whether any router can serve requests."}, model, status["healthy"]);
  for (const Json& pool : status["pools"]) {
    const Labels labels = with(model, "pool", pool["name"]);
    families.add({"pool_replicas", gauge, "Replicas that the pool should have."}, labels, pool["replicas"]);
    families.add({"pool_ready_replicas", gauge, "Replicas that are ready."}, labels, pool["ready"]);
  }
  if (const Json& autoscale = status["autoscale"]; autoscale.is_object()) {
    families.add({"autoscale_steps_total", counter, "Times that autoscaling acted."}, model, autoscale["steps"]);
  }
  std::set<std::string> connected;
  for (const Json& node : status["nodes"]) {
    if (node["state"] == "ready") connected.insert(node["name"].get<std::string>());
  }
  for (const Json& actor : status["actors"]) add_actor(families, model, actor, connected.contains(actor["node"]));
  return families.text();
}

}  // namespace troupe::admin
