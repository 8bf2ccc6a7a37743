#include "base/units.hpp"

#include "tests/support/results.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;
using test::FailsWith;
using test::must;

TEST(Units, BinarySizesHaveManySpellings) {
  for (const char* text : {"2GiB", "2g", "2G", "2Gi", "2 gib", " 2  GiB ", "2.0G", "2048MiB", "2147483648"}) {
    EXPECT_EQ(must(parse_size(text)), 2'147'483'648U) << text;
  }
}

TEST(Units, DecimalSizesAndFractions) {
  EXPECT_EQ(must(parse_size("2 GB")), 2'000'000'000U);
  EXPECT_EQ(must(parse_size("1.1gb")), 1'100'000'000U);
  EXPECT_EQ(must(parse_size("1.5G")), 1'610'612'736U);
  EXPECT_EQ(must(parse_size(".5k")), 512U);
  EXPECT_EQ(must(parse_size("7B")), 7U);
  EXPECT_EQ(must(parse_size("3TB")), 3'000'000'000'000U);
}

TEST(Units, MalformedSizesAreRefused) {
  for (const char* text : {"", "GiB", ".", "1,5G", "1 5G", "1.2.3G", "2GiBs", "1e9", "0x10", "nan", "1.5", "50%"}) {
    EXPECT_THAT(parse_size(text), FailsWith("a number and a unit")) << text;
  }
  EXPECT_THAT(parse_size("-1G"), FailsWith("negative"));
  EXPECT_THAT(parse_size("18446744073709551617"), FailsWith("too large"));
  EXPECT_THAT(parse_size("16777216TiB"), FailsWith("too large"));
  EXPECT_FALSE(parse_size(std::string(1000, '9')));
}

TEST(Units, SizesAreShownInTheLargestUnit) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(GiB - 1), "1 GiB");
  EXPECT_EQ(format_size(1536 * MiB), "1.5 GiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16 EiB");
}

TEST(Units, DurationsNeedAUnit) {
  EXPECT_EQ(must(parse_duration("250ms")), 250ms);
  EXPECT_EQ(must(parse_duration("0.3 S")), 300ms);
  EXPECT_EQ(must(parse_duration("2m")), 2min);
  EXPECT_EQ(must(parse_duration("1.5h")), 90min);
  for (const char* text : {"30", "", "-1s", "1m30s", "9999999h"}) EXPECT_FALSE(parse_duration(text)) << text;
}

}  // namespace
}  // namespace troupe
