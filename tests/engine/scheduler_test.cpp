#include "kv/loan.hpp"
#include "tests/engine/rig.hpp"

namespace troupe::test {
namespace {

TEST(Scheduler, ChunksAPromptWhileOthersKeepDecoding) {
  Rig rig(small_config(64));
  must(rig.scheduler.add(spec_of(1, random_prompt(5, 1), 20)));
  rig.step();
  must(rig.scheduler.add(spec_of(2, random_prompt(220, 2), 3)));
  for (size_t step = 1; step <= 4; ++step) {
    rig.step();
    EXPECT_EQ(rig.heard[1].tokens.size(), 1 + step);
    EXPECT_TRUE(rig.heard[2].tokens.empty());
  }
  rig.run();
  EXPECT_EQ(rig.heard[1].tokens, rig.reference(random_prompt(5, 1), 20));
  EXPECT_EQ(rig.heard[2].tokens, rig.reference(random_prompt(220, 2), 3));
  EXPECT_EQ(rig.heard[2].end, SequenceEnd::length);
}

TEST(Scheduler, CachesGeneratedTokensForTheNextTurn) {
  Rig rig(small_config(64));
  auto history = random_prompt(40, 1);
  must(rig.scheduler.add(spec_of(1, history, 60)));
  rig.run();
  history.insert(history.end(), rig.heard[1].tokens.begin(), rig.heard[1].tokens.end());
  must(rig.scheduler.add(spec_of(2, history, 5)));
  rig.run();
  EXPECT_EQ(rig.heard[2].cached_tokens, 96);
  EXPECT_EQ(rig.heard[2].tokens, rig.reference(history, 5));
}

TEST(Scheduler, AWhollyCachedPromptStillComputesItsLastToken) {
  Rig rig(small_config(64));
  for (const SequenceId id : {1, 2}) {
    must(rig.scheduler.add(spec_of(id, random_prompt(64, 1), 2)));
    rig.run();
  }
  EXPECT_EQ(rig.heard[2].cached_tokens, 32);
  EXPECT_EQ(rig.heard[2].tokens, rig.heard[1].tokens);
  EXPECT_EQ(rig.scheduler.pool().counts().cached, 2);
}

TEST(Scheduler, EveryEndTokenStopsUnlessIgnored) {
  const auto expected = HashModel::reference(HashModel::layout(), random_prompt(9, 1), 7, 10);
  auto config = small_config(8);
  config.end_tokens = {0, expected[4]};
  Rig rig(config);
  auto ignoring = spec_of(2, random_prompt(9, 1), 10);
  ignoring.ignore_eos = true;
  must(rig.scheduler.add(spec_of(1, random_prompt(9, 1), 10)));
  must(rig.scheduler.add(ignoring));
  rig.run();
  EXPECT_EQ(rig.heard[1].tokens.size(), 5);
  EXPECT_EQ(rig.heard[1].end, SequenceEnd::end_token);
  EXPECT_EQ(rig.heard[2].tokens, expected);
}

TEST(Scheduler, PreemptedSequencesFinishWithTheSameTokens) {
  Rig rig(small_config(10));
  for (const SequenceId id : {1, 2, 3}) must(rig.scheduler.add(spec_of(id, random_prompt(30, id), 250)));
  rig.run();
  EXPECT_GT(rig.scheduler.preemptions(), 0);
  for (const SequenceId id : {1, 2, 3}) EXPECT_EQ(rig.heard[id].tokens, rig.reference(random_prompt(30, id), 250));
  EXPECT_EQ(rig.pinned(), 0);
}

TEST(Scheduler, B4OnlyFinishedBlocksOfACancelledPromptAreCached) {
  Rig rig(small_config(64));
  must(rig.scheduler.add(spec_of(1, random_prompt(400, 1), 4)));
  rig.step();
  const auto in_flight = rig.scheduler.plan();
  rig.scheduler.remove(1);
  EXPECT_EQ(rig.pinned(), 13);
  rig.execute(in_flight.value());
  EXPECT_EQ(rig.pinned(), 0);

  must(rig.scheduler.add(spec_of(2, random_prompt(400, 1), 4)));
  rig.run();
  EXPECT_EQ(rig.heard[2].cached_tokens, 96);
  EXPECT_EQ(rig.heard[2].tokens, rig.reference(random_prompt(400, 1), 4));
}

TEST(Scheduler, RefusesWhatCanNeverRun) {
  Rig rig(small_config(4));
  EXPECT_THAT(rig.scheduler.add(spec_of(1, random_prompt(128, 1), 1)), FailsWith("holds 128"));
  EXPECT_THAT(rig.scheduler.add(spec_of(1, {}, 1)), FailsWith("no prompt"));
  EXPECT_THAT(rig.scheduler.add(spec_of(1, {512}, 1)), FailsWith("vocabulary"));
  must(rig.scheduler.add(spec_of(1, random_prompt(127, 1), 1)));
  rig.run();
  EXPECT_EQ(rig.heard[1].tokens, rig.reference(random_prompt(127, 1), 1));
}

TEST(Scheduler, KeepsTheRightPartOfADraftAndRollsBackTheRest) {
  Rig rig(small_config(8));
  const auto expected = rig.reference(random_prompt(28, 1), 12);
  must(rig.scheduler.add(spec_of(1, random_prompt(28, 1), 12)));
  rig.step();
  rig.scheduler.propose(1, {expected[1], expected[2], 0, expected[4], expected[5]});
  rig.step();
  EXPECT_EQ(rig.heard[1].tokens.size(), 4);
  EXPECT_TRUE(rig.scheduler.pool().hints().empty());
  rig.run();
  EXPECT_EQ(rig.heard[1].tokens, expected);
}

TEST(Scheduler, ASlidingGroupGivesBackItsOldBlocksAndStillHits) {
  Rig rig(small_config(64, {0, 40}));
  must(rig.scheduler.add(spec_of(1, random_prompt(320, 1), 8)));
  while (rig.heard[1].tokens.size() < 2) rig.step();
  EXPECT_EQ(rig.pinned(), 11 + 3);
  rig.run();
  must(rig.scheduler.add(spec_of(2, random_prompt(330, 1), 8)));
  rig.run();
  EXPECT_EQ(rig.heard[2].cached_tokens, 320);
  EXPECT_EQ(rig.heard[2].tokens, rig.reference(random_prompt(330, 1), 8));
}

struct HandOff : testing::Test {
  // Leaves sequence 1 offered on `source` and pulling on `target`.
  std::vector<BlockCopy> begin() {
    must(source.scheduler.add(spec_of(1, prompt, 6, Part::prefill)));
    must(target.scheduler.add(spec_of(1, prompt, 6, Part::receive)));
    source.run();
    target.run();
    return target.scheduler.begin_pull(1, source.heard[1].offer.value()).value();
  }

  std::vector<TokenId> prompt = random_prompt(150, 1);
  Rig source{small_config(16)};
  Rig target{small_config(16)};
};

TEST_F(HandOff, MovesOnlyTheBlocksThatTheReceiverLacks) {
  must(target.scheduler.add(spec_of(9, random_prompt(70, 1), 1)));
  target.run();
  const auto copies = begin();
  EXPECT_EQ(copies.size(), 3);
  EXPECT_EQ(source.computed_tokens, 149);
  EXPECT_TRUE(source.heard[1].tokens.empty());

  target.copy_from(source, copies);
  target.scheduler.end_pull(1);
  target.keep_and_run(1, true);
  EXPECT_EQ(target.computed_tokens, 70 + 6);
  EXPECT_EQ(target.heard[1].tokens, target.reference(prompt, 6));
}

TEST_F(HandOff, BytesInDoubtAreRecomputedAndNeverPublished) {
  begin();
  std::ranges::fill(target.memory, std::byte{0xAB});
  target.scheduler.end_pull(1);
  EXPECT_TRUE(target.scheduler.pool().hints().empty());
  target.keep_and_run(1, false);
  EXPECT_EQ(target.heard[1].tokens, target.reference(prompt, 6));
}

TEST_F(HandOff, ACancelledPullPinsItsBlocksUntilTheTransportIsDone) {
  begin();
  target.scheduler.remove(1);
  EXPECT_EQ(target.pinned(), 5);
  target.scheduler.end_pull(1);
  EXPECT_EQ(target.pinned(), 0);
}

TEST(Transfers, APrefillIsPulledChunkByChunkWhileItComputes) {
  for (const auto& windows : std::vector<std::vector<int32_t>>{{0}, {0, 40}, {70}}) {
    Rig source(small_config(32, windows));
    Rig target(small_config(32, windows));
    const auto prompt = random_prompt(333, 1);
    must(source.scheduler.add(spec_of(1, prompt, 6, Part::prefill)));
    must(target.scheduler.add(spec_of(1, prompt, 6, Part::receive)));
    target.run();
    std::vector<int32_t> offered;
    while (source.step()) {
      offered.push_back(source.heard[1].offer.value().tokens);
      target.pull(1, source, *source.heard[1].offer);
    }
    EXPECT_THAT(offered, testing::ElementsAre(32, 96, 128, 192, 224, 288, 332));
    target.keep_and_run(1, true);
    EXPECT_EQ(target.computed_tokens, 6);
    EXPECT_EQ(target.heard[1].tokens, target.reference(prompt, 6));
  }
}

TEST(Transfers, APrefixIsPutTogetherFromLoans) {
  for (const auto& windows : std::vector<std::vector<int32_t>>{{0}, {0, 40}}) {
    Rig peer(small_config(32, windows));
    Rig target(small_config(32, windows));
    must(peer.scheduler.add(spec_of(1, random_prompt(200, 1), 1)));
    peer.run();
    const auto prompt = random_prompt(300, 1);
    std::vector<Digest> keys;
    extend_keys({}, prompt, keys);
    must(target.scheduler.add(spec_of(1, prompt, 6, Part::receive)));
    target.run();
    for (const auto& [first, end] : {std::pair(0, 2), std::pair(2, 9)}) {
      const Loan loan = lend_cached(peer.scheduler.pool(), peer.scheduler.config().layout, first,
                                    std::span(keys).first(end).subspan(first));
      target.pull(1, peer, loan.offer);
      target.scheduler.keep(1, true);
    }
    target.keep_and_run(1, true);
    EXPECT_EQ(target.computed_tokens, 300 - 192 + 5);
    EXPECT_EQ(target.heard[1].tokens, target.reference(prompt, 6));
    EXPECT_EQ(peer.pinned(), 0);
  }
}

}  // namespace
}  // namespace troupe::test
