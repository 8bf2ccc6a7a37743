#include <gmock/gmock.h>
#include <xxhash.h>

#include <csignal>
#include <cstring>
#include <random>

#include "tests/support/results.hpp"
#include "tests/ucx/peer_process.hpp"
#include "transport/ucx/pool_description.hpp"
#include "transport/ucx/pull.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::FieldsAre;

// Far more than moves before a test can act.
std::vector<ByteCopy> endless_copies() {
  return {100'000, whole_pattern};
}

class Pulls : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    // Shared memory has to be what the defaults choose.
    if (over_tcp()) tcp_only.emplace("UCX_TLS", "tcp");
    transport = must(make_ucx_transport({.pool_bytes = test_pool_bytes}));
    peer.emplace();
  }

  static bool over_tcp() { return GetParam() == "tcp"; }
  std::byte* target() const { return transport->pool().data() + pattern_bytes; }
  void clear_target() const { std::memset(target(), 0, pattern_bytes); }
  bool target_is(const std::vector<std::byte>& bytes) const {
    return std::memcmp(target(), bytes.data(), bytes.size()) == 0;
  }

  std::future<Pulled> pull(std::vector<ByteCopy> copies, Duration timeout = 2min) {
    return start_pull(*transport, peer->address(), std::move(copies), timeout);
  }

  // It takes turns with a short pull, so it is under way once that one is done.
  std::future<Pulled> pull_under_way(std::vector<ByteCopy> copies) {
    auto first = pull({whole_pattern});
    auto second = pull(std::move(copies));
    must(first.get());
    return second;
  }

  void expect_pulls_work() {
    clear_target();
    must(pull({whole_pattern}).get());
    EXPECT_TRUE(target_is(pattern(peer->address().incarnation)));
  }

  std::optional<ScopedVariable> tcp_only;
  std::unique_ptr<BlockTransport> transport;
  std::optional<PeerProcess> peer;
};

INSTANTIATE_TEST_SUITE_P(Over, Pulls, testing::Values("sysv", "tcp"), [](const auto& name) { return name.param; });

TEST_P(Pulls, BringTheRightBytesAndNoOthersWithTheirChecksums) {
  const auto source = pattern(peer->address().incarnation);
  std::vector<std::byte> expected(pattern_bytes);
  std::vector<ByteCopy> copies;
  std::vector<uint64_t> checksums;
  uint64_t total = 0;
  std::mt19937 random(1);
  for (uint64_t at = 0, from = 0; at < pattern_bytes - 5 * MiB;) {
    const uint64_t bytes = random() % (copies.size() % 1000 == 0 ? 5 * MiB : 3000);
    if (random() % 2 == 0 || from + bytes > pattern_bytes) from = random() % (pattern_bytes - bytes);
    at += random() % 2;
    copies.push_back({from, pattern_bytes + at, bytes, random() % 3 == 0 || bytes > MiB});
    checksums.push_back(copies.back().wants_checksum ? XXH3_64bits(&source[from], bytes) : 0);
    std::memcpy(&expected[at], &source[from], bytes);
    at += bytes;
    from += bytes;
    total += bytes;
  }
  copies.push_back({0, 0, 0, true});
  checksums.push_back(XXH3_64bits(nullptr, 0));
  EXPECT_EQ(must(pull(copies).get()), checksums);
  EXPECT_TRUE(target_is(expected));
  EXPECT_THAT(transport->links(), ElementsAre(FieldsAre(peer->address().incarnation, GetParam(), total)));
}

TEST_P(Pulls, DoNotWaitForALargerOneThatCameFirst) {
  auto large = pull(endless_copies());
  must(pull({{0, 2 * pattern_bytes, MiB}}).get());
  EXPECT_EQ(large.wait_for(0s), std::future_status::timeout);
}

// Each deadline closes the connection under the other pulls, in the middle of a checksum.
TEST_P(Pulls, KeepTheirChecksumsApartWhileOthersTimeOut) {
  const auto source = pattern(peer->address().incarnation);
  const auto half = [&](uint64_t at) {
    return pull(std::vector(8, ByteCopy{at, 2 * pattern_bytes + at, pattern_bytes / 2, true}));
  };
  auto low = half(0);
  auto high = half(pattern_bytes / 2);
  for (Duration timeout = 1ms; timeout < 20ms; timeout += 2ms) {
    EXPECT_THAT(pull(std::vector(1000, whole_pattern), timeout).get(), FailsWith("timed out"));
  }
  EXPECT_EQ(must(low.get()), std::vector<uint64_t>(8, XXH3_64bits(source.data(), pattern_bytes / 2)));
  EXPECT_EQ(must(high.get()), std::vector<uint64_t>(8, XXH3_64bits(&source[pattern_bytes / 2], pattern_bytes / 2)));
}

TEST_P(Pulls, StayInsideBothPools) {
  constexpr uint64_t end = test_pool_bytes;
  for (const ByteCopy copy : {ByteCopy{end - 1, 0, 2}, {end + 1, 0, 0}, {UINT64_MAX, 0, 2}, {2, 2, UINT64_MAX}}) {
    EXPECT_THAT(pull({whole_pattern, copy}).get(), FailsWith("outside the source pool"));
  }
  EXPECT_THAT(pull({whole_pattern, {0, end - 1, 2}}).get(), FailsWith("outside the target pool"));
  EXPECT_TRUE(target_is(std::vector<std::byte>(pattern_bytes)));
  EXPECT_TRUE(pull({{end - 1, end - 1, 1}}, Duration::max()).get());
  EXPECT_TRUE(pull({}).get());
}

TEST_P(Pulls, RefuseADamagedAddress) {
  const PoolAddress& good = peer->address();
  std::vector<PoolAddress> damaged = {{}, {good.incarnation + 1, good.bytes}};
  for (size_t at = 0; at < good.bytes.size(); ++at) {
    damaged.push_back({good.incarnation, good.bytes.substr(0, at)});
    ++damaged.emplace_back(good).bytes[at];
  }
  for (const auto& address : damaged) EXPECT_THAT(start_pull(*transport, address, {}).get(), FailsWith("damaged"));
}

TEST_P(Pulls, RefuseAnotherVersionOfIp) {
  ucx::PoolDescription other = must(ucx::unpack(peer->address()));
  other.listener = {.ss_family = AF_INET6};
  EXPECT_THAT(start_pull(*transport, ucx::pack(other), {}).get(), FailsWith("IPv6"));
}

TEST_P(Pulls, GoBothWaysAtOnce) {
  write_pattern(*transport);
  for (int round = 0; round < 3; ++round) {
    peer->start_pull_from(transport->address());
    expect_pulls_work();
    // Closing our side must leave theirs alone.
    transport->forget(peer->address().incarnation);
    EXPECT_EQ(peer->pull_outcome(), "right");
    // A pull that meets the closing connection fails with it.
    static_cast<void>(pull({}).get());
  }
}

TEST_P(Pulls, CanReadTheirOwnPool) {
  write_pattern(*transport);
  must(start_pull(*transport, transport->address(), {whole_pattern}).get());
  EXPECT_TRUE(target_is(pattern(transport->address().incarnation)));
}

TEST_P(Pulls, FailWhenThePeerWasDeadAlready) {
  peer->end_with(SIGKILL);
  EXPECT_THAT(pull({whole_pattern}).get(), FailsWith("the peer"));
}

TEST_P(Pulls, FailWhenThePeerQuitsInMidTransfer) {
  auto outcome = pull_under_way(endless_copies());
  EXPECT_EQ(peer->quit(), 0);
  EXPECT_THAT(outcome.get(), FailsWith("lost the peer"));
}

TEST_P(Pulls, J2SurviveAPeerThatIsKilledAndRestarted) {
  for (int restart = 0; restart < 3; ++restart) {
    auto outcome = pull_under_way(endless_copies());
    peer.emplace();
    EXPECT_THAT(outcome.get(), FailsWith("lost the peer"));
    expect_pulls_work();
  }
  EXPECT_EQ(transport->links().size(), 1U);
}

// As when a restarted peer is given the port of the one before.
TEST_P(Pulls, J2NeverReadFromAnotherIncarnation) {
  ucx::PoolDescription stale = must(ucx::unpack(peer->address()));
  ++stale.incarnation;
  stale.base = 4096;
  EXPECT_THAT(start_pull(*transport, ucx::pack(stale), {whole_pattern}).get(), FailsWith("rejected"));
  expect_pulls_work();
}

TEST_P(Pulls, LeaveTheOwnerUnharmedWhenItWakesToAPullerThatHasGone) {
  for (int round = 0; round < 10; ++round) {
    must(pull({{0, pattern_bytes, 8}}).get());
    peer->stop();
    EXPECT_THAT(pull(std::vector(1000, whole_pattern), 10ms).get(), FailsWith("timed out"));
    peer->resume();
  }
  expect_pulls_work();
  EXPECT_EQ(peer->quit(), 0);
}

TEST_P(Pulls, LeaveTheOwnerUnharmedWhenThePullerIsKilled) {
  write_pattern(*transport);
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 10; ++i) peer->start_pull_from(transport->address());
    EXPECT_EQ(peer->pull_outcome(), "right");
    peer.emplace();
  }
  expect_pulls_work();
}

TEST_P(Pulls, LeaveTheOwnerUnharmedWhenThePullerGoesWhileConnecting) {
  for (Duration timeout = 0us; timeout < 10ms; timeout = timeout * 11 / 10 + 10us) {
    const auto puller = must(make_ucx_transport({.pool_bytes = test_pool_bytes}));
    EXPECT_THAT(start_pull(*puller, peer->address(), std::vector(1000, whole_pattern), timeout).get(),
                FailsWith("timed out"));
  }
  expect_pulls_work();
  EXPECT_EQ(peer->quit(), 0);
}

TEST_P(Pulls, J1TimeOutOnAPeerThatStoppedBeforeAnswering) {
  peer->stop();
  auto patient = pull({{0, 2 * pattern_bytes, 8}});
  EXPECT_THAT(pull({whole_pattern}, 100ms).get(), FailsWith("timed out"));
  peer->resume();
  must(patient.get());
  EXPECT_TRUE(target_is(std::vector<std::byte>(pattern_bytes)));
}

TEST_P(Pulls, J1WriteNothingAfterTimingOut) {
  expect_pulls_work();
  peer->stop();
  auto hasty = pull(endless_copies(), 200ms);
  auto patient = pull({{0, 2 * pattern_bytes, pattern_bytes}});
  EXPECT_THAT(hasty.get(), FailsWith("timed out"));
  clear_target();
  peer->resume();
  must(patient.get());
  EXPECT_TRUE(target_is(std::vector<std::byte>(pattern_bytes)));
  expect_pulls_work();
}

TEST_P(Pulls, RecoverFromDeadlinesAtAnyMoment) {
  for (Duration timeout = 0us; timeout < 20ms; timeout = timeout * 5 / 4 + 20us) {
    EXPECT_THAT(pull(std::vector(1000, whole_pattern), timeout).get(), FailsWith("timed out"));
  }
  expect_pulls_work();
}

TEST_P(Pulls, FailWhenThePeerIsForgotten) {
  auto outcome = pull_under_way(endless_copies());
  peer->stop();
  transport->forget(peer->address().incarnation);
  EXPECT_THAT(outcome.get(), FailsWith("has gone"));
  EXPECT_THAT(transport->links(), ElementsAre());
}

TEST_P(Pulls, FailWhenTheTransportIsDestroyed) {
  const PeerProcess silent;
  silent.stop();
  auto connecting = start_pull(*transport, silent.address(), {whole_pattern});
  auto running = pull_under_way(endless_copies());
  auto waiting = pull(endless_copies());
  transport.reset();
  for (auto* outcome : {&connecting, &running, &waiting}) {
    ASSERT_EQ(outcome->wait_for(0s), std::future_status::ready);
    EXPECT_THAT(outcome->get(), FailsWith("shutting down"));
  }
  EXPECT_EQ(peer->quit(), 0);
}

TEST(JoinAdjacent, JoinsOnlyCopiesThatFollowOnInBothPoolsAndWantNoChecksum) {
  std::vector<ByteCopy> copies = {{0, 100, 10}, {7, 7, 0},          {10, 110, 5}, {15, 200, 5},
                                  {30, 205, 5}, {35, 210, 5, true}, {40, 215, 5}};
  ucx::join_adjacent(copies);
  std::vector<uint64_t> sizes;
  sizes.reserve(copies.size());
  for (const ByteCopy& copy : copies) sizes.push_back(copy.bytes);
  EXPECT_THAT(sizes, ElementsAre(15, 0, 0, 5, 5, 5, 5));
}

}  // namespace
}  // namespace troupe::test
