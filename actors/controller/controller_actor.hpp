#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/child_actor.hpp"
#include "actors/controller/saved_state.hpp"
#include "api/admin_command.hpp"
#include "base/ids.hpp"
#include "cluster/control/scaling_policy.hpp"

namespace troupe {

struct ControllerParts {
  ControllerState state;
  Packet<msg::ModelIdentity> identity;
  Address listen;  // with the port that the system chose, if the file left it to
  // Stops taking commands, and calls its argument when the last answer has been sent.
  std::function<void(std::function<void()>)> close_door;
};

// Holds the desired state, gives every agent its orders, and answers operators. No request depends on it.
class ControllerActor : public ChildActor {
 public:
  ControllerActor(caf::actor_config& config, ChildSetup setup, ControllerParts parts);

  // Called through post().
  void command(const admin::Command& command, const admin::Reply& reply);

 private:
  using Json = nlohmann::ordered_json;
  // The reader lasts only for the call.
  using Answered = std::function<void(const Result<msg::Answer::Reader>&)>;
  using RowTask = std::function<void(const Json& row, const std::function<void(Json)>& take)>;

  // A restarted controller would otherwise take nodes that it has not dialled yet for dead.
  static constexpr Duration longest_roll_call = std::chrono::seconds(4);

  struct Node {
    Address address;
    Packet<msg::ToAgent> orders;                      // the last that were sent
    std::optional<Packet<msg::ToController>> report;  // none until it has joined
    std::string refusal;
  };

  // A change that is waiting for the cluster to converge.
  struct Change {
    std::vector<std::string> lines;
    admin::Reply reply;
  };

  // A drained router, whose tenants' counts will not change again.
  struct FinalCount {
    int32_t pid = 0;
    bool taken = false;
  };

  struct Scaling {
    ScalingPolicy policy;
    std::optional<ScalingStep> last_step;
    Time last_step_at;
    int64_t steps = 0;
  };

  caf::message_handler handlers() override;
  void peer_lost(const caf::actor_addr& actor) override { agents_.lost(actor); }
  void answer(msg::Query::Reader /*query*/, msg::Answer::Builder /*answer*/) override {}
  Condition advance() override;

  void receive(const Packet<msg::ToController>& packet);
  void take_report(const std::string& name, const Packet<msg::ToController>& packet);
  void link_nodes();
  void give_orders();
  void reconcile();
  bool has_drained(const std::function<bool(Pool)>& chosen) const;
  bool changes_are_done() const;
  void name_absent_nodes() const;
  void stop_cluster();

  void run(const admin::Overview& command, const admin::Reply& reply);
  void run(const admin::Actors& command, const admin::Reply& reply);
  void run(const admin::Inspect& command, const admin::Reply& reply);
  void run(const admin::Trace& command, const admin::Reply& reply);
  void run(const admin::Logs& command, const admin::Reply& reply);
  void ask(const std::string& actor, const std::function<void(msg::Query::Builder)>& fill, const admin::Reply& reply);
  void ask(const std::string& node, const std::string& actor, const std::function<void(msg::Query::Builder)>& fill,
           Duration timeout, const Answered& answered);
  // Starts `task` on every row at once, and passes on what each gave, in the rows' order.
  static void gather(const Json& rows, const RowTask& task, const std::function<void(Json)>& take);
  void inspect_all(const std::function<void(Json)>& take, bool with_measures = false);
  void inspect(bool with_measures, const Json& row, const std::function<void(Json)>& take);
  void collect_final_counts();
  Json actor_rows() const;
  Result<Json> actor_row(const std::string& id) const;
  Json node_rows() const;
  Json pool_rows() const;

  void run(const admin::CacheStats& command, const admin::Reply& reply);
  void run(const admin::ClearCache& command, const admin::Reply& reply);
  void run(const admin::ProbeFabric& command, const admin::Reply& reply);
  void clear_caches(bool (*chosen)(Pool), const std::string& tenant, const std::function<void(Json)>& take);

  void run(const admin::Scale& command, const admin::Reply& reply);
  void run(const admin::Drain& command, const admin::Reply& reply);
  void run(const admin::Resume& command, const admin::Reply& reply);
  void run(const admin::Move& command, const admin::Reply& reply);
  void run(const admin::Apply& command, const admin::Reply& reply);
  void run(const admin::Down& command, const admin::Reply& reply);
  void change(const admin::Reply& reply, const std::function<Result<std::vector<std::string>>()>& edit);
  void finish_changes(const Status& outcome);
  void once_routers_have_their_orders(const std::function<void()>& then);

  void plan_scaling_review();
  void review_scaling(Time now, const Json& actors);
  Json scaling_report() const;

  DesiredState& desired() { return parts_.state.desired; }
  const DesiredState& desired() const { return parts_.state.desired; }

  ControllerParts parts_;
  Links agents_;
  std::map<std::string, Node> nodes_;
  Sightings seen_;
  std::map<uint64_t, Answered> queries_;
  uint64_t next_query_ = random_u64();
  std::vector<Change> changes_;
  std::set<std::string> resumed_;  // by the waiting changes
  // What to go back to if the file being applied does not work.
  std::optional<std::pair<ConfigSource, ClusterConfig>> before_apply_;
  std::map<std::string, FinalCount> final_counts_;
  Json past_tenants_ = Json::array();  // the sum of every final count taken
  Scaling scaling_;
  bool review_is_planned_ = false;
  // `status` asks every actor, and planning the whole cluster again for each would cost the cube of its size.
  bool only_a_query_ended_ = false;
  bool heard_enough_ = false;
  bool probing_ = false;
  enum class Ending : uint8_t { none, draining_routers, draining_workers, overdue, told } ending_ = Ending::none;
};

}  // namespace troupe
