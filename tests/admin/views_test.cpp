#include "tools/cli/admin/views.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/layout.hpp"

namespace troupe::cli {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

const char* const sample_status = R"({
  "model": "org/name", "listen": "127.0.0.1:8000", "healthy": true,
  "nodes": [{"name": "a", "address": "gpu-a:7000", "state": "ready", "error": null}],
  "pools": [{"name": "decode", "replicas": 2, "ready": 1}],
  "actors": [
    {"id": "router-0", "pool": "router", "node": "a", "pid": 10, "state": "ready", "restarts": 0, "error": null,
     "requests": 5, "queued": 3, "totals": {"completed": 40, "failed": 0, "failovers": 1}},
    {"id": "decode-0", "pool": "decode", "node": "a", "pid": 11, "state": "ready", "restarts": 0, "error": null,
     "requests": 2, "blocks": {"total": 200, "free": 50, "cached": 100, "pinned": 50},
     "totals": {"computed_tokens": 1000, "generated_tokens": 100}, "sequences": [{"tokens": 30}, {"tokens": 12}]},
    {"id": "decode-1", "pool": "decode", "node": "a", "pid": null, "state": "down", "restarts": 2, "error": "killed"}],
  "tenants": [{"name": "acme", "requests": 40, "input_tokens": 9000, "cached_tokens": 8000, "output_tokens": 700}]})";

TEST(Views, StatusShowsEachPartOfTheCluster) {
  EXPECT_EQ(status_view(Json::parse(sample_status)), R"(org/name at 127.0.0.1:8000: healthy

NODE  ADDRESS     STATE
a     gpu-a:7000  ready

POOL    READY  REPLICAS
decode  1      2

ACTOR     POOL    NODE  STATE  REQUESTS  QUEUED  KV IN USE  KV CACHED  ERROR
router-0  router  a     ready  5         3       -          -          -
decode-0  decode  a     ready  2         -       25%        50%        -
decode-1  decode  a     down   -         -       -          -          killed

TENANT  REQUESTS  INPUT TOKENS  CACHED TOKENS  OUTPUT TOKENS
acme    40        9000          8000           700
)");
}

TEST(Views, ActorsAreOneALine) {
  EXPECT_EQ(actors_view(Json::parse(sample_status)["actors"]), R"(ID        POOL    NODE  PID  STATE  RESTARTS  ERROR
router-0  router  a     10   ready  0         -
decode-0  decode  a     11   ready  0         -
decode-1  decode  a     -    down   2         killed
)");
}

TEST(Views, DetailsShowEveryFieldInHumanUnits) {
  EXPECT_EQ(details_view(Json::parse(R"({"id": "w", "tls": false, "cores": [0, 1], "block_bytes": 1536,
    "peers": [{"actor": "p", "transport": "posix", "pulled_bytes": 3145728}], "children": ["a", "b"], "sequences": [],
    "rates": {"flops_per_second": 2.5e10, "read_bytes_per_second": 1073741824.0}, "config": "a: 1\nb: 2"})")),
            R"(id          w
tls         no
cores       0, 1
block size  1.5 KiB
children    a
            b
sequences   -
rates       compute 25.0 GFLOP/s, read 1 GiB/s

peers:
ACTOR  TRANSPORT  PULLED
p      posix      3 MiB

config:
  a: 1
  b: 2
)");
}

TEST(Views, TopTakesRatesFromTheTotalsOfOneProcess) {
  const Json earlier = Json::parse(sample_status);
  Json now = earlier;
  now["actors"][1]["totals"] = {{"computed_tokens", 1660}, {"generated_tokens", 160}};
  const auto elapsed = std::chrono::seconds(2);
  EXPECT_THAT(top_view(now, earlier, elapsed), ContainsRegex("decode-0 +decode +ready +2 +42 +25% +50% +300 +30\n"));
  EXPECT_THAT(top_view(now, earlier, elapsed), ContainsRegex("router-0 +ready +5 +3 +40 +0 +1\n"));
  EXPECT_THAT(top_view(now, {}, elapsed), ContainsRegex("50% +- +-\n"));
  now["actors"][1]["pid"] = 12;
  EXPECT_THAT(top_view(now, earlier, elapsed), ContainsRegex("50% +- +-\n"));
}

TEST(Views, ColumnsAlignByWidthOnScreen) {
  EXPECT_EQ(aligned({{"日本", "a"}, {"é", "b"}, {"\t", "c"}}), "日本  a\né     b\n\\x09  c\n");
}

TEST(Views, NoValueInAnyPlaceBreaksAViewOrControlsTheTerminal) {
  const std::string controls = "\x1b[2J\r\a\x7f\xc2\x9b\n";
  const Json status = Json::parse(sample_status), leaves = status.flatten();
  for (const auto& leaf : leaves.items()) {
    for (Json::json_pointer place(leaf.key()); !place.empty(); place = place.parent_pointer()) {
      Json odd = status;
      odd[place] = place.to_string() == leaf.key() ? Json(controls) : Json{{controls, {controls, -1e300}}};
      const std::string text = status_view(odd) + actors_view(odd["actors"]) + details_view(odd) + json_line(odd) +
                               top_view(odd, status, std::chrono::seconds(1));
      ASSERT_EQ(text.find_first_of("\x1b\r\a\x7f\x9b"), std::string::npos) << place.to_string();
      if (place.to_string() != leaf.key()) break;
    }
  }
  EXPECT_THAT(changes_view({{"changes", {controls}}}), HasSubstr("\\x1b[2J\\x0d"));
}

}  // namespace
}  // namespace troupe::cli
