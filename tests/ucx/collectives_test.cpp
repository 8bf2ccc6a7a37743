#include <gmock/gmock.h>

#include <numeric>
#include <random>
#include <thread>

#include "tests/support/results.hpp"
#include "transport/block_transport.hpp"
#include "transport/rank_links.hpp"

namespace troupe::test {
namespace {

using Links = std::vector<std::unique_ptr<RankLinks>>;

Links link_ranks(int32_t ranks, Duration deadline = std::chrono::minutes(2)) {
  Links links;
  std::vector<std::string> addresses;
  while (std::ssize(links) < ranks)
    addresses.push_back(links.emplace_back(must(make_ucx_links("127.0.0.1", deadline)))->address());
  for (const auto& rank : links) must(rank->meet(addresses));
  return links;
}

void on_every_rank(int32_t ranks, const std::function<void(Collectives&)>& act) {
  const Links links = link_ranks(ranks);
  std::vector<int32_t> members(ranks);
  std::iota(members.begin(), members.end(), 0);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (const int32_t rank : members)
    threads.emplace_back([&, rank] { act(*make_host_collectives(*links[rank], members, rank)); });
}

std::vector<float> values_of(int32_t rank, size_t count) {
  std::mt19937 random(rank);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

TEST(HostCollectives, ASumHasTheSameBitsOnEveryRankHoweverManyValuesGoWithIt) {
  for (const int32_t ranks : {2, 3}) {
    on_every_rank(ranks, [&](Collectives& group) {
      for (const size_t count : {0, 1, 577, 200'003}) {
        std::vector<float> expected = values_of(0, count);
        for (int32_t rank = 1; rank < ranks; ++rank) {
          std::ranges::transform(expected, values_of(rank, count), expected.begin(), std::plus());
        }
        std::vector<float> values = values_of(group.rank(), count);
        must(group.all_reduce(values));
        EXPECT_EQ(values, expected);
      }
    });
  }
}

TEST(HostCollectives, AGatherPutsEachRanksBytesInItsPlace) {
  on_every_rank(3, [](Collectives& group) {
    const std::array own{group.rank() * 10};
    std::array<int32_t, 3> out{};
    must(group.all_gather(std::as_bytes(std::span(own)), std::as_writable_bytes(std::span(out))));
    EXPECT_THAT(out, testing::ElementsAre(0, 10, 20));
  });
}

TEST(RankLinks, ASenderNeitherWaitsNorHasToComeBack) {
  const Links links = link_ranks(2);
  const std::vector<float> sent = values_of(0, 2'000'000);
  must(links[0]->send(1, std::as_bytes(std::span(sent))));
  std::vector<float> received(sent.size());
  const auto bytes = std::as_writable_bytes(std::span(received));
  must(links[1]->receive(0, bytes.first(7)));
  must(links[1]->receive(0, bytes.subspan(7)));
  EXPECT_EQ(received, sent);
}

TEST(RankLinks, ARankThatIsGoneOrSilentIsAnError) {
  std::array<std::byte, 4> bytes{};
  Links links = link_ranks(2);
  links[0].reset();
  EXPECT_THAT(links[1]->receive(0, bytes).error().message, testing::HasSubstr("lost a rank"));
  links = link_ranks(2, std::chrono::milliseconds(1));
  EXPECT_THAT(links[1]->receive(0, bytes).error().message, testing::HasSubstr("rank 0 sent nothing"));
}

TEST(DevicePool, MemoryThatUcxCannotReachIsRefused) {
  std::array<std::byte, 64> host{};
  EXPECT_FALSE(make_ucx_transport({.pool_bytes = host.size(), .device_pool = host.data()}));
}

}  // namespace
}  // namespace troupe::test
