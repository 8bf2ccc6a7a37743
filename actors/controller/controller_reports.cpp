// Commands that look at the cluster.

#include "actors/controller/answer_json.hpp"
#include "actors/controller/controller_actor.hpp"
#include "cluster/control/actor_ids.hpp"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

// Short, since one frozen actor holds up `status` for this long.
constexpr Duration query_timeout = std::chrono::seconds(2);

Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

Json row_of(const std::string& id, std::string_view pool, const std::string& node, const ActorSighting& sighting,
            bool leaving) {
  const char* state = "down";
  if (sighting.life == Life::starting) state = "starting";
  if (sighting.life == Life::up) state = leaving || sighting.draining ? "draining" : "ready";
  return {{"id", id},
          {"pool", pool},
          {"node", node},
          {"pid", sighting.pid == 0 ? Json() : Json(sighting.pid)},
          {"state", state},
          {"restarts", sighting.restarts},
          {"error", or_null(sighting.error)}};
}

Json sum_tenants(const Json& actors) {
  std::map<std::string, Json> by_name;
  for (const Json& actor : actors) {
    for (const Json& tenant : actor.value("tenants", Json::array())) {
      const auto [sum, is_new] = by_name.emplace(tenant["name"], tenant);
      for (const auto& [key, count] : tenant.items()) {
        if (!is_new && count.is_number()) sum->second[key] = sum->second[key].get<uint64_t>() + count.get<uint64_t>();
      }
    }
  }
  Json tenants = Json::array();
  for (const auto& [name, sum] : by_name) tenants.push_back(sum);
  return tenants;
}

// An id is "router-N-HEX", perhaps behind an API's own prefix such as "chatcmpl-".
std::string bare_request_id(const std::string& id) {
  const size_t start = id.find("router-");
  return start == std::string::npos ? "" : id.substr(start);
}

}  // namespace

Json ControllerActor::actor_rows() const {
  Json rows = Json::array();
  for (const Pool pool : {Pool::router, Pool::prefill, Pool::decode, Pool::kv_store, Pool::draft}) {
    for (const ActorPlan& actor : desired().roster().actors) {
      if (actor.pool != pool) continue;
      rows.push_back(row_of(actor.id, to_string(pool), actor.node, seen_.of(actor), actor.goal != Goal::serve));
      for (int32_t rank = 1; rank < actor.ranks(); ++rank) {
        rows.push_back(row_of(rank_id(actor.id, rank), "rank", actor.node_of(rank), seen_.of_rank(actor, rank), false));
      }
    }
  }
  const ActorPlan self{.id = controller_id, .node = desired().config().nodes.front().name};
  const ActorSighting sighting{.life = Life::up, .pid = getpid(), .restarts = seen_.of(self).restarts};
  rows.push_back(row_of(self.id, self.id, self.node, sighting, false));
  for (const auto& [name, node] : nodes_) {
    ActorSighting agent{.life = Life::down, .error = node.refusal.empty() ? agents_.error(name) : node.refusal};
    if (node.report) agent = {.life = Life::up, .pid = (**node.report).getReport().getPid()};
    rows.push_back(row_of(agent_id(name), "node", name, agent, false));
  }
  return rows;
}

Result<Json> ControllerActor::actor_row(const std::string& id) const {
  for (const Json& row : actor_rows()) {
    if (row["id"] == id) return row;
  }
  return not_found("there is no actor '", id, "'; `troupe actors` lists them");
}

Json ControllerActor::node_rows() const {
  Json rows = Json::array();
  for (const Json& actor : actor_rows()) {
    if (actor["pool"] != "node") continue;
    rows.push_back({{"name", actor["node"]},
                    {"address", to_string(nodes_.at(actor["node"]).address)},
                    {"state", actor["state"]},
                    {"error", actor["error"]}});
  }
  return rows;
}

Json ControllerActor::pool_rows() const {
  Json rows = Json::array();
  for (const auto& [pool, replicas] : desired().roster().replicas) {
    rows.push_back({{"name", to_string(pool)}, {"replicas", replicas}, {"ready", desired().ready(pool, seen_)}});
  }
  return rows;
}

void ControllerActor::ask(const std::string& actor, const std::function<void(msg::Query::Builder)>& fill,
                          const admin::Reply& reply) {
  const auto row = actor_row(actor);
  if (!row) return reply(row.error());
  ask((*row)["node"], actor, fill, query_timeout, [reply](const auto& answer) { reply(to_json(answer)); });
}

void ControllerActor::ask(const std::string& node, const std::string& actor,
                          const std::function<void(msg::Query::Builder)>& fill, Duration timeout,
                          const Answered& answered) {
  if (!seen_.nodes.contains(node)) return answered(unavailable("node ", node, " is not connected"));
  const uint64_t id = next_query_++;
  queries_[id] = answered;
  tell<msg::ToAgent>(agents_.find(node), [&](msg::ToAgent::Builder message) {
    auto query = message.initQuery();
    query.setId(id);
    query.setActor(actor);
    fill(query);
  });
  after(timeout, [this, id, actor] {
    if (const auto query = queries_.extract(id)) query.mapped()(unavailable(actor, " does not answer"));
    only_a_query_ended_ = true;
  });
}

void ControllerActor::inspect(bool with_measures, const Json& row, const std::function<void(Json)>& take) {
  const auto merge = [row, take, with_measures](const Result<Json>& details) {
    Json merged = row;
    if (details) merged.update(*details);
    if (!with_measures) merged.erase("measures");
    if (!details && merged["error"].is_null()) merged["error"] = details.error().message;
    take(std::move(merged));
  };
  if (row["id"] != controller_id) {
    const auto fill = [&](msg::Query::Builder query) {
      query.setInspect();
      query.setWithMeasures(with_measures);
    };
    return ask(row["node"], row["id"], fill, query_timeout, [merge](const auto& answer) { merge(to_json(answer)); });
  }
  merge(Json{{"config", parts_.state.source.file.string()},
             {"waiting_changes", changes_.size()},
             {"pools", pool_rows()},
             {"nodes", node_rows()}});
}

void ControllerActor::gather(const Json& rows, const RowTask& task, const std::function<void(Json)>& take) {
  if (rows.empty()) return take(rows);
  const auto results = std::make_shared<Json>(rows);
  const auto unanswered = std::make_shared<size_t>(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    task(rows[i], [results, unanswered, i, take](Json result) {
      (*results)[i] = std::move(result);
      if (--*unanswered == 0) take(std::move(*results));
    });
  }
}

void ControllerActor::inspect_all(const std::function<void(Json)>& take, bool with_measures) {
  gather(actor_rows(), std::bind_front(&ControllerActor::inspect, this, with_measures), take);
}

// A drained router is not settled, and so is not stopped, until its counts are here.
void ControllerActor::collect_final_counts() {
  std::erase_if(final_counts_, [&](const auto& entry) { return !desired().find(entry.first); });
  for (const ActorPlan& actor : desired().roster().actors) {
    const ActorSighting sighting = seen_.of(actor);
    if (actor.pool != Pool::router || !sighting.draining || !sighting.settled) continue;
    FinalCount& count = final_counts_[actor.id];
    if (count.pid != sighting.pid) {
      count = {.pid = sighting.pid};
      const auto take = [this, id = actor.id](const Result<Json>& router) {
        if (router) past_tenants_ = sum_tenants(Json::array({{{"tenants", past_tenants_}}, *router}));
        final_counts_[id].taken = true;
        post(handle(), [] {});
      };
      ask(actor.id, [](auto query) { query.setInspect(); }, take);
    }
    seen_.actors.at(actor.id).settled = count.taken;
  }
}

void ControllerActor::run(const admin::Overview& command, const admin::Reply& reply) {
  const auto sum_up = [this, reply, counts = final_counts_, past = past_tenants_](const Json& actors) {
    Json counters = Json::array({{{"tenants", past}}});
    for (const Json& actor : actors) {
      const auto count = counts.find(actor["id"]);
      if (count == counts.end() || !count->second.taken || actor["pid"] != count->second.pid) counters.push_back(actor);
    }
    const auto healthy = [](const Json& actor) { return actor.value("healthy", false); };
    reply(Json{{"model", desired().config().model},
               {"listen", to_string(parts_.listen)},
               {"healthy", std::any_of(actors.begin(), actors.end(), healthy)},
               {"nodes", node_rows()},
               {"pools", pool_rows()},
               {"autoscale", scaling_report()},
               {"actors", actors},
               {"tenants", sum_tenants(counters)}});
  };
  inspect_all(sum_up, command.with_measures);
}

void ControllerActor::run(const admin::Actors& /*command*/, const admin::Reply& reply) {
  reply(actor_rows());
}

void ControllerActor::run(const admin::Inspect& command, const admin::Reply& reply) {
  const auto row = actor_row(command.actor);
  if (!row) return reply(row.error());
  inspect(/*with_measures=*/false, *row, reply);
}

void ControllerActor::run(const admin::Trace& command, const admin::Reply& reply) {
  const std::string id = bare_request_id(command.request);
  const std::string router = id.substr(0, id.rfind('-'));
  if (!desired().find(router)) {
    return reply(not_found("no running router made the request id '", command.request,
                           "'; a reply's x-request-id header has its id"));
  }
  ask(router, [&](auto query) { query.setTrace(id); }, reply);
}

void ControllerActor::run(const admin::Logs& command, const admin::Reply& reply) {
  const auto fill = [&](msg::Query::Builder query) {
    command.cursor ? query.setLogSince(*command.cursor) : query.setLogTail(command.lines);
  };
  ask(command.actor, fill, [reply](Result<Json> log) {
    if (log && (*log)["text"].is_null()) (*log)["text"] = "";
    reply(std::move(log));
  });
}

}  // namespace troupe
