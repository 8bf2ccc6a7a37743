// The findings for hardware that a test machine lacks. tests/e2e/test_doctor.py has the rest.

#include <gmock/gmock.h>
#include <sys/resource.h>

#include "tests/support/results.hpp"
#include "tools/cli/doctor/checks.hpp"

namespace troupe::cli {
namespace {

using testing::HasSubstr;
using Names = std::vector<std::string>;

NodeShare second_of_two_machines() {
  constexpr const char* text = R"(
model: m
trusted_network: true
nodes: {a: {address: "192.0.2.1:7000"}, b: {address: "192.0.2.2:7000"}}
pools: {decode: {nodes: [a, b], tensor_parallel: 2, pipeline_parallel: 2, device: cuda}}
)";
  return {test::must(parse_cluster_config(text, "cluster.yaml")), 1};
}

TEST(Doctor, ANodeNeedsGpusOnlyForItsOwnRanks) {
  NodeShare share = second_of_two_machines();
  EXPECT_EQ(check_gpus(share, Names{"A"}).verdict, Verdict::problem);
  const Finding enough = check_gpus(share, Names{"A", "B"});
  EXPECT_EQ(enough.verdict, Verdict::ok);
  EXPECT_EQ(enough.detail, "A, B");
}

TEST(Doctor, GpusOnSeveralMachinesWantRdmaAndACudaAwareUcx) {
  NodeShare share = second_of_two_machines();
  check_gpus(share, Names{"A", "A"});
  EXPECT_EQ(check_ucx(share, UcxSurvey{"eth0", {"rc_mlx5"}, true, true}).verdict, Verdict::ok);
  EXPECT_THAT(check_ucx(share, UcxSurvey{"eth0", {"rc_mlx5"}, true, false}).remedy, HasSubstr("TROUPE_UCX_PREFIX"));
  EXPECT_THAT(check_ucx(share, UcxSurvey{"eth0", {"tcp"}, false, true}).remedy, HasSubstr("rdma-core"));
}

TEST(Doctor, ALimitOnLockedMemoryMattersOnlyWithRdma) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
  const rlimit none{0, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &none), 0);
  EXPECT_EQ(check_locked_memory(false).verdict, Verdict::ok);
  EXPECT_THAT(check_locked_memory(true).remedy, HasSubstr("ulimit -l"));
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &before), 0);
}

}  // namespace
}  // namespace troupe::cli
