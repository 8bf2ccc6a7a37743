#include "actors/probe/fabric_probe.hpp"

#include "tests/support/results.hpp"

namespace troupe {
namespace {

using test::FailsWith;
using test::must;

// Not a whole number of the pattern's words.
const ProbeOptions options{"127.0.0.1", 1003};

TEST(FabricProbe, MeasuresWholeBlocksAndNamesTheTransport) {
  const auto lender = must(lend_probe(options));
  const FabricMeasure measure = must(pull_probe(options, lender->address()));
  EXPECT_NE(measure.transport, "");
  EXPECT_GT(measure.bytes, 0U);
  EXPECT_EQ(measure.bytes % options.block_bytes, 0U);
  EXPECT_GT(measure.bytes_per_second, 0);
}

TEST(FabricProbe, OneWrongBitFailsThePair) {
  const auto lender = must(lend_probe(options));
  lender->pool()[8 * options.block_bytes - 1] ^= std::byte{1};
  EXPECT_THAT(pull_probe(options, lender->address()), FailsWith("block 7 arrived with the wrong checksum"));
}

TEST(FabricProbe, ALenderThatHasGoneFailsThePair) {
  const PoolAddress address = must(lend_probe(options))->address();
  EXPECT_FALSE(pull_probe(options, address));
}

}  // namespace
}  // namespace troupe
