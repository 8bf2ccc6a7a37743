#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>

#include "actors/child_actor.hpp"
#include "actors/store/depositor.hpp"
#include "actors/worker/drafting.hpp"
#include "actors/worker/kv_gate.hpp"
#include "cluster/control/time_use.hpp"
#include "cluster/routing/worker_view.hpp"
#include "engine/executor.hpp"
#include "engine/scheduler.hpp"
#include "kv/loan.hpp"
#include "schema/serving.capnp.h"
#include "transport/block_transport.hpp"

namespace troupe {

class Grammars;

struct WorkerParts {
  SchedulerConfig scheduler;
  RateMeter meter;
  // Before the executor, whose model works in the transport's memory.
  std::shared_ptr<BlockTransport> transport;
  std::shared_ptr<Executor> executor;
  std::string device;
  // Runs on the executor's thread when the worker's share of the cores changes.
  std::function<void(int32_t threads, const std::vector<int32_t>& cores)> use_cores;
  Duration lease = std::chrono::seconds(30);
  Duration pull_timeout = std::chrono::seconds(20);
  // How long new blocks are kept from eviction for a store to take them, and so the most that a prompt waits for that.
  Duration longest_sparing = std::chrono::milliseconds(100);
  std::shared_ptr<Grammars> grammars;
  KvStaging staging;
  std::vector<int32_t> follower_pids;
};

// A prefill or decode worker: its pool only tells routers what to send it. It does as each sequence's request actor
// says, drops a sequence when that actor ends, and keeps answering while a step runs.
class WorkerActor : public ChildActor {
 public:
  WorkerActor(caf::actor_config& config, ChildSetup setup, WorkerParts parts);

 private:
  struct Owner {
    caf::actor actor;
    std::string request_id;
    int32_t first_offered_block = 0;
    std::map<std::pair<int32_t, int32_t>, KvGate::Shown> shown;  // by group and place in the sequence
    std::optional<KvOffer> next_offer;                           // waits for the one that is being shown
    bool showing = false;
  };
  struct Totals {
    uint64_t steps = 0;
    uint64_t computed_tokens = 0;
    uint64_t generated_tokens = 0;
    uint64_t pulls = 0;
    uint64_t pulled_bytes = 0;
    double pull_seconds = 0;
    uint64_t failed_pulls = 0;
    uint64_t expired_leases = 0;
    uint64_t lent_blocks = 0;
    TimeUse time;
  };

  caf::message_handler handlers() override;
  void assigned() override;
  void peer_lost(const caf::actor_addr& actor) override;
  void answer(msg::Query::Reader query, msg::Answer::Builder answer) override;
  Condition advance() override;
  void on_exit() override;

  void receive(msg::ToWorker::Reader message);
  void start_sequence(SequenceId id, msg::Start::Reader start);
  std::shared_ptr<Constraint> constrain(const SequenceSpec& spec, std::string grammar);
  void own(SequenceId id, const caf::actor& owner, std::string request_id);
  void drop(SequenceId id);
  void log_step(SequenceId id, const std::string& message) const;
  void reply(const caf::actor& owner, SequenceId id, const std::function<void(msg::ToRequest::Builder)>& fill);

  void pull(SequenceId id, msg::Offer::Reader offer);
  void count_pull(uint64_t bytes, double seconds);
  void end_pull(SequenceId id, const caf::actor& owner, const Status& outcome);
  void lend(SequenceId id, msg::Lend::Reader wanted);
  void offer(SequenceId id, KvOffer kv);
  void send_offer(SequenceId id, const KvOffer& kv);
  Depositor::Source deposit_source();
  void spare_fresh_blocks();

  void launch_steps();
  void end_step(const Result<std::vector<SampledToken>>& sampled, Time ended);
  void watch_steps(uint64_t steps_begun);
  void measure_step(const StepBatch& batch, int32_t generated_tokens, double seconds);
  void price_drafts();
  void pass_on(const Notice& notice);

  WorkerReport describe();
  void report();
  void subscribe(const caf::actor& router);
  void inspect(msg::Worker::Builder out);

  WorkerParts parts_;
  Scheduler scheduler_;
  KvGate gate_;
  // After the scheduler, whose blocks they pin.
  std::unordered_map<SequenceId, Loan> loans_;
  Depositor depositor_;
  Drafting drafting_;
  std::map<uint64_t, std::vector<BlockLease>> spared_;
  std::unordered_map<SequenceId, Owner> owners_;
  std::map<caf::actor_addr, std::set<SequenceId>> sequences_of_;
  std::set<caf::actor> routers_;
  std::map<uint64_t, std::string> pool_names_;  // of the peers pulled from, by incarnation
  std::pair<int32_t, std::vector<int32_t>> cores_;
  Totals totals_;
  uint64_t reports_ = 0;
  uint64_t sparings_ = 0;
  std::deque<std::shared_ptr<StepPlan>> steps_;  // in flight, oldest first
  std::vector<Notice> notices_;                  // of the last step, yet to be passed on
  Time step_begun_;
  bool collecting_ = false;
  bool load_changed_ = false;
  bool settled_ = true;
};

}  // namespace troupe
