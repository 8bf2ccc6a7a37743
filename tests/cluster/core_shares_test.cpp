#include "cluster/core_shares.hpp"

#include "tests/support/results.hpp"

namespace troupe {
namespace {

using testing::ElementsAre;

// Each share as "THREADS: CORE...".
std::vector<std::string> shared(const std::vector<CoreDemand>& workers, const std::vector<int32_t>& cores) {
  std::vector<std::string> lines;
  for (const CoreShare& share : share_cores(workers, cores)) {
    lines.push_back(concat(share.threads, ':'));
    for (const int32_t core : share.cores) lines.back() += concat(' ', core);
  }
  return lines;
}

TEST(CoreShares, WorkersSplitTheAllowedCoresEvenly) {
  EXPECT_THAT(shared({{}, {}, {}}, {2, 3, 4, 5, 8, 9, 10}), ElementsAre("2: 2 3", "2: 4 5", "2: 8 9"));
  EXPECT_THAT(shared({}, {0}), ElementsAre());
}

TEST(CoreShares, WorkersWithoutAThreadCountShareWhatIsLeft) {
  EXPECT_THAT(shared({{}, {.threads = 1}}, {0, 1, 2, 3}), ElementsAre("3: 0 1 2", "1: 3"));
}

TEST(CoreShares, NobodyIsPinnedWhenThreadsOutnumberCores) {
  EXPECT_THAT(shared({{.threads = 2}, {}, {}}, {0, 1}), ElementsAre("2:", "1:", "1:"));
}

TEST(CoreShares, WorkersKeepTheirListedCoresToThemselves) {
  const CoreDemand listed{.cpus = {0, 1, 4, 5}};
  EXPECT_THAT(shared({listed, {}, listed}, {0, 1, 2, 3, 4, 5}), ElementsAre("2: 0 1", "2: 2 3", "2: 4 5"));
  EXPECT_THAT(shared({{}, {.cpus = {0, 1}}}, {0, 1}), ElementsAre("1:", "2: 0 1"));
}

TEST(CoreShares, OverlappingListsStillGiveDisjointCores) {
  EXPECT_THAT(shared({{.cpus = {0, 1}}, {.cpus = {1, 2}}}, {0, 1, 2}), ElementsAre("2: 0 1", "1: 2"));
}

TEST(CoreShares, ACoreThatIsNotAllowedIsNamedAndNeverGiven) {
  EXPECT_THAT(check_cpus(std::vector{1, 9}, std::vector{0, 1}), test::FailsWith("core 9 is not among the 2"));
  EXPECT_TRUE(check_cpus(std::vector{1}, std::vector{0, 1}));
  EXPECT_THAT(shared({{.cpus = {1, 9}}, {.cpus = {8}}}, {0, 1}), ElementsAre("1: 1", "1:"));
}

}  // namespace
}  // namespace troupe
