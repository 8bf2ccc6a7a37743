#include "cluster/routing/dispatcher.hpp"

#include <numeric>

#include "tests/support/results.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;
using test::FailsWith;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using Tokens = std::vector<TokenId>;

// SmolLM2-135M. At the default rates, 1,000 prompt tokens take about 2.5 s and a reply of 16 about 0.5 s.
ModelConfig model_shape() {
  return {.vocab_size = 49152,
          .hidden_size = 576,
          .mlp_size = 1536,
          .heads = 9,
          .kv_heads = 3,
          .head_dim = 64,
          .layer_windows = std::vector<int32_t>(30, 0)};
}

// `start`, then tokens that only texts with the same topic share.
Tokens text(int32_t size, int32_t topic, Tokens start = {}) {
  start.resize(start.size() + size);
  std::iota(start.end() - size, start.end(), topic * 10000);
  return start;
}

std::vector<Digest> keys_of(std::span<const TokenId> tokens) {
  std::vector<Digest> keys;
  extend_keys({}, tokens, keys);
  return keys;
}

std::vector<BlockHint> hints_of(const Tokens& tokens) {
  std::vector<BlockHint> hints;
  for (const Digest& key : keys_of(tokens)) hints.push_back(BlockName{key}.hint());
  return hints;
}

WorkerStatus roomy(Pool pool = Pool::decode, int32_t max_batch = 64) {
  return {.pool = pool, .max_batch = max_batch, .context_tokens = 8192, .free_tokens = 1 << 20};
}

// A router whose workers report only when a test says so.
struct Routing : testing::Test {
  Routing() { dispatcher.open(); }

  void report(const std::string& worker, WorkerReport report = {}) {
    report.status = statuses.at(worker);
    report.number = ++reports[worker];
    EXPECT_TRUE(dispatcher.report(worker, report));
  }
  void join(const std::string& worker, const WorkerStatus& status = roomy()) {
    statuses[worker] = status;
    report(worker);
  }
  void give_backlog(const std::string& worker, int32_t tokens) {
    report(worker, {.sequences = {{.id = 9999, .tokens = tokens, .to_compute = tokens, .generates = true}}});
  }

  SequenceId submit(const Tokens& prompt, Urgency urgency = Urgency::fresh, uint64_t session = 0) {
    ++last_id;
    dispatcher.submit({.id = last_id,
                       .keys = keys_of(std::span(prompt).first(prompt.size() - 1)),
                       .tokens = static_cast<int32_t>(prompt.size()),
                       .reply_tokens = 16,
                       .prompt_hash = last_id,
                       .session = session},
                      urgency, now);
    return last_id;
  }
  Result<Route> only_decision() {
    const std::vector<Decision> decisions = dispatcher.decide(now);
    return decisions.size() == 1 ? decisions[0].route : internal_error(decisions.size(), " decisions");
  }
  // The sequence stays on its worker.
  Route place(const Tokens& prompt, uint64_t session = 0) {
    submit(prompt, Urgency::fresh, session);
    return test::must(only_decision());
  }
  // The sequence ends, and leaves its prompt in its worker's cache.
  Route serve(const Tokens& prompt, uint64_t session = 0) {
    Route route = place(prompt, session);
    dispatcher.finish(last_id);
    report(route.decode, {.gained = hints_of(prompt)});
    return route;
  }

  Dispatcher dispatcher{WorkModel(model_shape()), kv_layout(model_shape())};
  std::map<std::string, WorkerStatus> statuses;
  std::map<std::string, uint64_t> reports;
  SequenceId last_id = 0;
  Time now = Time{} + 1h;
};

TEST_F(Routing, UnequalRatesGiveUnequalShares) {
  WorkerStatus fast = roomy();
  fast.rates.flops_per_second *= 3;
  fast.rates.read_bytes_per_second *= 3;
  join("fast", fast);
  join("slow");
  std::map<std::string, int32_t> shares;
  for (int32_t i = 0; i < 60; ++i) ++shares[place(text(500, i)).decode];
  EXPECT_NEAR(shares["fast"], 45, 3);
}

TEST_F(Routing, CostCountsTokensWhereLeastRequestsCountsRequests) {
  join("a");
  join("b");
  give_backlog("a", 3000);
  for (int32_t i = 0; i < 3; ++i) EXPECT_EQ(place(text(100, i)).decode, "b");
  dispatcher.configure({.policy = RoutingPolicy::least_requests});
  for (int32_t i = 0; i < 2; ++i) EXPECT_EQ(place(text(100, i)).decode, "a");
}

TEST_F(Routing, RoundRobinIgnoresLoadAndSessions) {
  dispatcher.configure({.policy = RoutingPolicy::round_robin});
  join("a");
  join("b");
  give_backlog("a", 3000);
  for (const char* worker : {"a", "b", "a", "b"}) EXPECT_EQ(place(text(100, 0), 7).decode, worker);
}

TEST_F(Routing, AGapInReportNumbersAsksForASnapshotWhichReplacesTheCache) {
  const Tokens stale = text(64, 1), fresh = text(96, 2);
  EXPECT_TRUE(dispatcher.report("a", {.status = roomy(), .number = 5, .snapshot = true, .gained = hints_of(stale)}));
  EXPECT_TRUE(dispatcher.report("a", {.status = roomy(), .number = 6}));
  EXPECT_EQ(place(text(10, 3, stale)).to_compute, 9);

  EXPECT_FALSE(dispatcher.report("a", {.status = roomy(), .number = 8}));
  EXPECT_TRUE(dispatcher.report("a", {.status = roomy(), .number = 8, .snapshot = true, .gained = hints_of(fresh)}));
  EXPECT_EQ(place(text(10, 3, stale)).to_compute, 64 + 9);
  EXPECT_EQ(place(text(10, 3, fresh)).to_compute, 9);

  EXPECT_TRUE(dispatcher.report("a", {.status = roomy(), .number = 9, .lost = {hints_of(fresh)[1]}}));
  EXPECT_EQ(place(text(10, 3, fresh)).to_compute, 64 + 9);
}

TEST_F(Routing, ASequenceCountsOnceFromPlacementToFinish) {
  join("a");
  const WorkerLoad& load = dispatcher.workers().at("a").load();
  place(text(100, 0));
  report("a");
  EXPECT_EQ(load.tokens_in_flight, 100);
  report("a", {.sequences = {{.id = last_id, .tokens = 105, .generates = true}}});
  EXPECT_EQ(load.tokens_in_flight, 105);
  dispatcher.finish(last_id);
  EXPECT_EQ(load.sequences, 0);
}

TEST_F(Routing, AConversationFollowsItsCacheWithoutASession) {
  join("a");
  join("b");
  const Tokens history = text(2000, 1);
  const std::string home = serve(history).decode;
  // A rate that is a little lower is noise, and no reason to leave.
  statuses[home].rates.read_bytes_per_second *= 0.85;
  report(home);
  EXPECT_EQ(serve(text(100, 2, history)).decode, home);

  give_backlog(home, 500);
  const Route moved = place(text(100, 3, text(100, 2, history)));
  EXPECT_NE(moved.decode, home);
  EXPECT_THAT(moved.fetches, ElementsAre(testing::FieldsAre(home, false, 2100 / block_tokens)));
}

TEST_F(Routing, APrefixIsFetchedRunByRunFromWhoeverHoldsIt) {
  const Tokens history = text(6 * 32, 1);
  const auto hints = hints_of(history);
  join("decode");
  join("near", roomy(Pool::kv_store));
  join("far", roomy(Pool::kv_store));
  report("decode", {.gained = {hints[0]}});
  report("near", {.gained = {hints[1], hints[2], hints[5]}});
  report("far", {.gained_on_disk = {hints[3]}});
  const Route route = place(text(10, 2, history));
  EXPECT_THAT(route.fetches, ElementsAre(testing::FieldsAre("near", true, 3), testing::FieldsAre("far", true, 4)));
  EXPECT_EQ(route.to_compute, 202 - 1 - 128);
}

TEST_F(Routing, ADiskSlowerThanRecomputingIsOnlyTriedNowAndThen) {
  const Tokens history = text(2000, 1);
  WorkerStatus slow = roomy(Pool::kv_store);
  slow.rates.read_bytes_per_second = 1e6;
  join("decode");
  join("store", slow);
  report("store", {.gained_on_disk = hints_of(history)});
  int32_t fetches = 0;
  for (int32_t i = 0; i < 34; ++i) {
    fetches += place(history).fetches.empty() ? 0 : 1;
    dispatcher.finish(last_id);
  }
  EXPECT_EQ(fetches, 2);
  report("store", {.gained = hints_of(history)});
  EXPECT_THAT(place(history).fetches, SizeIs(1));
}

TEST_F(Routing, AffinityHoldsUntilItsWorkerIsClearlySlower) {
  join("a");
  join("b");
  // Shorter than a block, so that the cache plays no part.
  const Tokens prompt = text(20, 1);
  const std::string home = serve(prompt, 7).decode;
  give_backlog(home, 60);
  EXPECT_NE(serve(prompt).decode, home);
  EXPECT_EQ(serve(prompt, 7).decode, home);

  give_backlog(home, 3000);
  const std::string new_home = serve(prompt, 7).decode;
  EXPECT_NE(new_home, home);
  report(home);
  EXPECT_EQ(serve(prompt, 7).decode, new_home);
}

TEST_F(Routing, ConversationsThatShareASystemPromptSpread) {
  for (const char* worker : {"a", "b", "c"}) join(worker);
  for (const uint64_t with_sessions : {0, 1}) {
    const Tokens system = text(2048, 1000 + static_cast<int32_t>(with_sessions));
    std::map<std::string, int32_t> shares;
    for (int32_t i = 1; i <= 90; ++i) ++shares[serve(text(100, i, system), with_sessions * i).decode];
    for (const char* worker : {"a", "b", "c"}) EXPECT_GE(shares[worker], 15) << worker << ' ' << with_sessions;
  }
}

TEST_F(Routing, AutoDisaggregationSendsAwayOnlyLongUncachedTails) {
  join("decode");
  join("prefill", roomy(Pool::prefill));
  const Tokens history = text(2000, 1);
  EXPECT_EQ(serve(text(50, 2)).prefill, "");
  EXPECT_EQ(serve(history).prefill, "prefill");
  EXPECT_EQ(serve(text(50, 3, history)).prefill, "");
  give_backlog("prefill", 8000);
  EXPECT_EQ(serve(text(500, 4)).prefill, "");
}

TEST_F(Routing, AlwaysAndNeverOverrideTheCost) {
  join("decode");
  join("prefill", roomy(Pool::prefill));
  dispatcher.configure({.disaggregate = Disaggregate::never});
  EXPECT_EQ(serve(text(2000, 1)).prefill, "");
  dispatcher.configure({.disaggregate = Disaggregate::always});
  EXPECT_EQ(serve(text(5, 2)).prefill, "prefill");
  dispatcher.remove_worker("prefill");
  EXPECT_EQ(serve(text(2000, 3)).prefill, "");
}

TEST_F(Routing, TheQueueIsBoundedForNewRequestsAndResumedOnesGoFirst) {
  dispatcher.configure({.max_queue = 2});
  join("a", roomy(Pool::decode, 1));
  place(text(10, 0));
  SequenceId running = last_id;
  const SequenceId first = submit(text(10, 1)), second = submit(text(10, 2));
  EXPECT_THAT(dispatcher.decide(now), IsEmpty());
  submit(text(10, 3));
  EXPECT_EQ(only_decision().error().kind, ErrorKind::overloaded);

  const SequenceId sibling = submit(text(10, 4), Urgency::sibling), resumed = submit(text(10, 5), Urgency::resumed);
  for (const SequenceId next : {resumed, first, second, sibling}) {
    dispatcher.finish(std::exchange(running, next));
    const auto decisions = dispatcher.decide(now);
    ASSERT_THAT(decisions, SizeIs(1));
    EXPECT_EQ(decisions[0].id, next);
    EXPECT_TRUE(decisions[0].route);
  }
}

TEST_F(Routing, MaxWaitRefusesOnlyNewRequests) {
  dispatcher.configure({.max_wait = 2s});
  join("a", roomy(Pool::decode, 1));
  place(text(10, 0));
  submit(text(10, 1));
  const SequenceId resumed = submit(text(10, 2), Urgency::resumed);
  EXPECT_THAT(dispatcher.decide(now + 1999ms), IsEmpty());
  now += 2s;
  EXPECT_THAT(only_decision(), FailsWith("max_wait"));
  EXPECT_EQ(dispatcher.queued(), 1);
  dispatcher.finish(resumed);
  EXPECT_EQ(dispatcher.queued(), 0);
}

TEST_F(Routing, TheWaitForAWorkerCountsFromTheLossOfTheLast) {
  join("a", roomy(Pool::decode, 1));
  place(text(10, 0));
  submit(text(10, 1));
  now += 1h;
  dispatcher.remove_worker("a");
  EXPECT_THAT(dispatcher.decide(now), IsEmpty());
  EXPECT_THAT(dispatcher.decide(now + no_worker_patience - 1ms), IsEmpty());
  now += no_worker_patience;
  EXPECT_THAT(only_decision(), FailsWith("no decode worker"));
}

TEST_F(Routing, APromptThatCanNeverFitIsRefusedAtOnce) {
  join("a");
  submit(text(8192, 0));
  EXPECT_EQ(only_decision().error().code, "context_length_exceeded");
  EXPECT_EQ(place(text(8191, 0)).decode, "a");
}

TEST_F(Routing, StreamsLeaveADrainingWorkerOnceEachAndOnlyForFreeSeats) {
  join("a");
  for (int32_t i = 0; i < 3; ++i) place(text(10, i));
  statuses["a"].draining = true;
  report("a");
  EXPECT_THAT(dispatcher.take_evacuations(), IsEmpty());

  join("b", roomy(Pool::decode, 2));
  std::vector<SequenceId> leaving = dispatcher.take_evacuations();
  EXPECT_THAT(leaving, SizeIs(2));
  EXPECT_THAT(dispatcher.take_evacuations(), IsEmpty());

  join("c");
  for (const SequenceId id : dispatcher.take_evacuations()) leaving.push_back(id);
  std::ranges::sort(leaving);
  EXPECT_THAT(leaving, ElementsAre(1, 2, 3));
}

TEST_F(Routing, ADrainingWorkerIsTheLastResort) {
  WorkerStatus draining = roomy();
  draining.draining = true;
  join("a", draining);
  const Tokens prompt = text(2000, 0);
  EXPECT_EQ(serve(prompt).decode, "a");
  join("b");
  EXPECT_EQ(serve(prompt).decode, "b");
}

TEST_F(Routing, APromptThatOnlyAWorkerOutOfServiceCouldHoldIsRefusedAndBlocksNobody) {
  join("small", {.max_batch = 64, .context_tokens = 1000, .free_tokens = 1000});
  WorkerStatus draining = roomy();
  draining.draining = true;
  for (const WorkerStatus& status : {draining, roomy(Pool::prefill)}) {
    join("large", status);
    submit(text(2000, 0));
    submit(text(10, 1));
    const std::vector<Decision> decisions = dispatcher.decide({});
    ASSERT_THAT(decisions, SizeIs(2));
    EXPECT_THAT(decisions[0].route, FailsWith("the context holds 1000"));
    EXPECT_TRUE(decisions[1].route);
  }
}

TEST_F(Routing, AStreamThatHasOutgrownTheOtherWorkersFinishesWhereItIs) {
  join("large");
  place(text(10, 0));
  place(text(10, 1));
  join("small", {.max_batch = 64, .context_tokens = 1000, .free_tokens = 1000});
  statuses["large"].draining = true;
  report("large",
         {.sequences = {{.id = 1, .tokens = 1000, .generates = true}, {.id = 2, .tokens = 500, .generates = true}}});
  EXPECT_THAT(dispatcher.take_evacuations(), ElementsAre(2));
}

TEST(RateMeter, OneStalledTransferDoesNotMoveTheRate) {
  RateMeter meter{WorkModel(model_shape())};
  for (const double seconds : {0.5, 0.5, 60.0}) meter.add_fetch(1e9, seconds);
  EXPECT_EQ(meter.rates().fetch_bytes_per_second, 2e9);
}

}  // namespace
}  // namespace troupe
