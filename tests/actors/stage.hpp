#pragma once

#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <future>

#include "actors/router/router_actor.hpp"
#include "actors/wire.hpp"
#include "actors/worker/worker_actor.hpp"
#include "tests/actors/slow_fabric.hpp"
#include "tests/support/files.hpp"
#include "tests/support/hash_model.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {

// One request, seen from its client.
struct Call {
  struct Outcome {
    std::vector<TokenId> tokens;
    Usage usage;
    std::string error;
  };

  std::string id;
  std::unique_ptr<Ticket> ticket;
  std::future<Outcome> outcome;
};

// Finds an actor by the host of its address. Actors dial from their own threads, until the last of them has ended.
class LocalDialer : public Dialer {
 public:
  void add(const std::string& id, const caf::actor& actor) {
    const std::scoped_lock lock(mutex_);
    actors_[id] = actor;
  }

  void dial(const Address& address, Done done) override {
    const std::scoped_lock lock(mutex_);
    done(actors_.at(address.host));
  }

 private:
  std::mutex mutex_;
  std::map<std::string, caf::actor> actors_;
};

// A router and its workers as real actors in one process, with the hash model and a fabric that the test controls.
// Tests add members, then call open().
class Stage : public testing::Test {
 protected:
  static constexpr uint64_t seed = 7;

  // As in a real process, the logger is made before any thread: ThreadSanitizer cannot see spdlog's own guard.
  static void SetUpTestSuite() { spdlog::default_logger(); }

  ~Stage() override {
    for (const auto& [id, actor] : actors) caf::anon_send_exit(actor, caf::exit_reason::kill);
    system.await_all_actors_done();
    // A job may have a worker's last handle, and the worker has one of the executor.
    for (const auto& executor : executors) must(executor->call([](Model&) { return Status(); }));
  }

  void add_actor(const std::string& id, caf::actor actor) {
    dialer.add(id, actor);
    actors[id] = std::move(actor);
  }

  ChildSetup setup_of(const std::string& id, Pool pool, Disaggregate disaggregate = Disaggregate::never) {
    return {id, &dialer, {}, Packet<msg::Assignment>::make([&](msg::Assignment::Builder out) {
              out.setPool(static_cast<msg::Pool>(pool));
              const auto write_member = [](auto entry, const std::string& member) {
                entry.setId(member);
                wire::write(entry.initAddress(), {member, 1});
              };
              wire::fill(out.initStores(stores.size()), stores, write_member);
              auto orders = out.initRouters();
              wire::fill(orders.initWorkers(members.size()), members, write_member);
              orders.setWhole(true);
              orders.setMaxQueue(100);
              orders.setPolicy(msg::RouterOrders::Policy::ROUND_ROBIN);
              orders.setDisaggregate(static_cast<msg::RouterOrders::Disaggregate>(disaggregate));
            })};
  }

  void add_worker(const std::string& id, Pool pool_kind, int32_t blocks, Duration lease = std::chrono::minutes(10)) {
    const size_t block_bytes = layout.block_bytes();
    const auto pool = fabric.add_pool(blocks * block_bytes);
    executors.push_back(must(Executor::start([&]() -> Result<std::shared_ptr<Model>> {
      auto model = std::make_shared<HashModel>(layout);
      model->attach_kv(pool->pool());
      return model;
    })));
    // Chunks this small are not timed, so routes do not depend on how fast the hash model happens to be.
    WorkerParts parts{.scheduler = {layout, blocks, HashModel::vocab_size, 4096, {}, 8, 40},
                      .meter = RateMeter(work),
                      .transport = pool,
                      .executor = executors.back(),
                      .lease = lease,
                      .longest_sparing = longest_sparing};
    if (window_slots > 0) {
      const auto window = fabric.add_pool(window_slots * block_bytes);
      const auto copier = [&](void (Model::*copy)(std::vector<KvRun>, CopyDone)) {
        return [=, executor = executors.back().get()](const std::vector<SlotMove>& moves, const CopyDone& done) {
          std::vector<KvRun> runs;
          runs.reserve(moves.size());
          for (const SlotMove& move : moves) {
            runs.push_back({move.block * block_bytes, &window->pool()[move.slot * block_bytes], block_bytes});
          }
          executor->submit([=](Model& model) { (model.*copy)(runs, done); });
        };
      };
      parts.staging = {window, copier(&Model::read_kv), copier(&Model::write_kv)};
      parts.scheduler.carries_tokens = true;
      if (!reaches_device) parts.transport = window;
    }
    add_actor(id, system.spawn<WorkerActor>(setup_of(id, pool_kind), std::move(parts)));
    members.push_back(id);
  }

  void open(Disaggregate disaggregate) {
    add_actor("router", system.spawn<RouterActor>(setup_of("router", Pool::router, disaggregate),
                                                  RouterParts{work, layout, desk}));
    desk->attach(actors["router"]);
  }

  void kill(const std::string& id) { caf::anon_send_exit(actors.at(id), caf::exit_reason::kill); }

  Call send(const std::vector<TokenId>& prompt, int32_t max_tokens) {
    const auto ended = std::make_shared<std::promise<Call::Outcome>>();
    Call call{.id = concat("request-", ++calls), .outcome = ended->get_future()};
    const auto sink = [ended, outcome = Call::Outcome()](const std::vector<Event>& events) mutable {
      for (const Event& event : events) {
        if (const auto* text = std::get_if<event::Text>(&event)) {
          for (const SampledToken& token : text->tokens) outcome.tokens.push_back(token.token);
        }
        if (const auto* completed = std::get_if<event::Completed>(&event))
          ended->set_value({outcome.tokens, completed->usage});
        if (const auto* failed = std::get_if<event::Failed>(&event)) ended->set_value({.error = failed->error.message});
      }
    };
    call.ticket = desk->start(
        {.id = call.id, .prompts = {prompt}, .sampling = {.seed = seed, .top_logprobs = 0}, .max_tokens = max_tokens},
        sink);
    return call;
  }

  // Waits for the call, checks its tokens against the reference, and returns its trace.
  Packet<msg::Trace> expect_reference(Call call, const std::vector<TokenId>& prompt, int32_t max_tokens) {
    const Call::Outcome outcome = call.outcome.get();
    EXPECT_EQ(outcome.tokens, HashModel::reference(layout, prompt, seed, max_tokens)) << outcome.error;
    const auto answer = ask("router", [&](auto query) { query.setTrace(call.id); });
    EXPECT_EQ((*answer).getTrace().getCachedTokens(), outcome.usage.cached_tokens);
    return Packet<msg::Trace>::copy_of((*answer).getTrace());
  }

  Packet<msg::Answer> ask(const std::string& id, const std::function<void(msg::Query::Builder)>& fill) {
    const caf::scoped_actor self(system);
    self->send(actors.at(id), Packet<msg::ToChild>::make([&](auto message) { fill(message.initQuery()); }));
    Packet<msg::Answer> answer;
    self->receive(
        [&](const Packet<msg::ToAgent>& reply) { answer = Packet<msg::Answer>::copy_of((*reply).getAnswer()); });
    return answer;
  }

  // Asks until the answer passes; the test's own time limit ends a wait that never would.
  void wait_until(const std::string& id, const std::function<bool(msg::Answer::Reader)>& passes) {
    while (!passes(*ask(id, [](auto query) { query.setInspect(); }))) {
    }
  }

  void wait_until_clean(const std::vector<std::string>& workers) {
    for (const std::string& id : workers) {
      wait_until(id, [](auto answer) {
        const auto worker = answer.getWorker();
        return worker.getRequests() == 0 && worker.getBlocks().getPinned() == 0 && worker.getBlocksToDeposit() == 0;
      });
    }
    wait_until("router", [](auto answer) {
      int32_t load = answer.getRouter().getRequests() + answer.getRouter().getQueued();
      for (const auto peer : answer.getRouter().getPeers()) load += peer.getSequences();
      return load == 0;
    });
  }

  const KvLayout layout = HashModel::layout();
  // Of a model for which fetching clearly beats computing.
  const WorkModel work{{.vocab_size = 512,
                        .hidden_size = 4096,
                        .mlp_size = 16384,
                        .heads = 32,
                        .kv_heads = 1,
                        .head_dim = 2,
                        .layer_windows = std::vector<int32_t>(32)}};
  SlowFabric fabric;
  std::vector<std::shared_ptr<Executor>> executors;
  caf::actor_system_config config;
  caf::actor_system system{config.set("scheduler.policy", caf::atom("sharing"))};
  std::shared_ptr<FrontDesk> desk = std::make_shared<FrontDesk>(
      "router",
      std::make_shared<Tokenizer>(must(Tokenizer::load(fixture("fixtures/tokenizers/chatml/tokenizer.json")))),
      Digest{}, 4096);
  LocalDialer dialer;
  std::map<std::string, caf::actor> actors;
  std::vector<std::string> members;
  std::vector<std::string> stores;
  Duration longest_sparing = std::chrono::milliseconds(100);
  // With a window, workers act as those on a GPU do.
  int32_t window_slots = 0;
  bool reaches_device = false;
  int32_t calls = 0;
};

}  // namespace troupe::test
