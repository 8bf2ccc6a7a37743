#include "cluster/placement.hpp"

#include "tests/support/results.hpp"

namespace troupe {
namespace {

using testing::ElementsAre;

ClusterConfig cluster(const PoolConfig& prefill, const PoolConfig& decode) {
  return {.pools = {{Pool::router, {.replicas = 1}}, {Pool::prefill, prefill}, {Pool::decode, decode}}};
}

// Each placement as "ID THREADS: CORE...".
std::vector<std::string> placed(const PoolConfig& prefill, const PoolConfig& decode, std::vector<int32_t> cores) {
  std::vector<std::string> lines;
  for (const Placement& placement : test::must(place(cluster(prefill, decode), cores))) {
    lines.push_back(concat(placement.id, ' ', placement.threads, ':'));
    for (const int32_t core : placement.cores) lines.back() += concat(' ', core);
  }
  return lines;
}

TEST(Placement, WorkersSplitTheAllowedCoresEvenly) {
  EXPECT_THAT(placed({.replicas = 1}, {.replicas = 2}, {2, 3, 4, 5, 8, 9, 10}),
              ElementsAre("router-0 0:", "prefill-0 2: 2 3", "decode-0 2: 4 5", "decode-1 2: 8 9"));
}

TEST(Placement, WorkersWithoutAThreadCountShareWhatIsLeft) {
  EXPECT_THAT(placed({.replicas = 1}, {.replicas = 1, .threads = 1}, {0, 1, 2, 3}),
              ElementsAre("router-0 0:", "prefill-0 3: 0 1 2", "decode-0 1: 3"));
}

TEST(Placement, NobodyIsPinnedWhenThreadsOutnumberCores) {
  EXPECT_THAT(placed({.replicas = 1, .threads = 2}, {.replicas = 2}, {0, 1}),
              ElementsAre("router-0 0:", "prefill-0 2:", "decode-0 1:", "decode-1 1:"));
}

TEST(Placement, APoolKeepsItsListedCoresToItself) {
  EXPECT_THAT(placed({.replicas = 1}, {.replicas = 2, .cpus = {0, 1, 4, 5}}, {0, 1, 2, 3, 4, 5}),
              ElementsAre("router-0 0:", "prefill-0 2: 2 3", "decode-0 2: 0 1", "decode-1 2: 4 5"));
  EXPECT_THAT(placed({.replicas = 1}, {.replicas = 1, .cpus = {0, 1}}, {0, 1}),
              ElementsAre("router-0 0:", "prefill-0 1:", "decode-0 2: 0 1"));
}

TEST(Placement, AnEmptyPoolHoldsNoCores) {
  EXPECT_THAT(placed({.replicas = 0, .cpus = {0, 7}}, {.replicas = 1}, {0, 1}),
              ElementsAre("router-0 0:", "decode-0 2: 0 1"));
}

TEST(Placement, ACoreThatIsNotAllowedIsNamed) {
  EXPECT_THAT(place(cluster({}, {.replicas = 1, .cpus = {1, 9}}), std::vector{0, 1}),
              test::FailsWith("pools.decode.cpus: core 9 is not among the 2"));
}

}  // namespace
}  // namespace troupe
