#include "tools/cli/admin/views.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "api/admin_cache.hpp"
#include "tests/support/results.hpp"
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

const char* const caching_actors = R"([
  {"id": "router-0", "pool": "router",
   "totals": {"prompt_tokens": 600, "reused_tokens": {"worker": 100, "peer": 0, "memory": 50, "disk": 25}}},
  {"id": "router-1", "pool": "router",
   "totals": {"prompt_tokens": 400, "reused_tokens": {"worker": 200, "peer": 10, "memory": 0, "disk": 0}}},
  {"id": "router-2", "pool": "router", "totals": {"prompt_tokens": 0, "reused_tokens": null}},
  {"id": "router-3", "pool": "router", "error": "killed"},
  {"id": "decode-0", "pool": "decode", "block_bytes": 1024, "blocks": {"total": 8, "free": 5, "cached": 2, "pinned": 1},
   "totals": {"evicted_blocks": 9, "lent_blocks": 4, "deposited_blocks": 5, "undeposited_blocks": 2, "failed_pulls": 6}},
  {"id": "decode-1", "pool": "decode", "error": "killed"},
  {"id": "kv_store-0", "pool": "kv_store", "state": "ready",
   "memory": {"budget_bytes": 4096, "used_bytes": 2048, "blocks": 2, "hit_blocks": 7, "evicted_blocks": 8},
   "disk": {"budget_bytes": 8192, "used_bytes": 3072, "blocks": 3, "hit_blocks": 9, "evicted_blocks": 0},
   "totals": {"missed_blocks": 1, "expired_blocks": 2, "failed_pulls": 3, "read_errors": 4, "write_errors": 5,
              "damaged_records": 6}},
  {"id": "kv_store-1", "pool": "kv_store", "state": "down", "error": "killed"}])";

TEST(Views, CacheStatsSumTheRoutersAndListEachHolder) {
  EXPECT_EQ(cache_view(admin::cache_stats(Json::parse(caching_actors))),
            R"(hit rate 38.5%: 385 of 1000 prompt tokens were reused, not counting router-3

TIER    REUSED TOKENS  HIT RATE
worker  300            30.0%
peer    10             1.0%
memory  50             5.0%
disk    25             2.5%

WORKER    USE             BLOCKS  EVICTED BLOCKS  LENT BLOCKS  DEPOSITED BLOCKS  UNDEPOSITED BLOCKS  FAILED PULLS  ERROR
decode-0  3 KiB of 8 KiB  3       9               4            5                 2                   6             -
decode-1  -               -       -               -            -                 -                   -             killed

STORE       TIER    USE             BLOCKS  HIT BLOCKS  EVICTED BLOCKS
kv_store-0  memory  2 KiB of 4 KiB  2       7           8
kv_store-0  disk    3 KiB of 8 KiB  3       9           0

STORE       MISSED BLOCKS  EXPIRED BLOCKS  FAILED PULLS  READ ERRORS  WRITE ERRORS  DAMAGED RECORDS  ERROR
kv_store-0  1              2               3             4            5             6                -
kv_store-1  -              -               -             -            -             -                killed
)");
  EXPECT_THAT(cache_view(admin::cache_stats(Json::array())), HasSubstr("hit rate -: 0 of 0"));
}

TEST(Views, StatusAndTopShowEachStoresTiers) {
  const Json status = {{"actors", Json::parse(caching_actors)}};
  for (const std::string& view : {status_view(status), top_view(status, {}, {})}) {
    EXPECT_THAT(view, HasSubstr(R"(
STORE       STATE  MEMORY          DISK            MEMORY HITS  DISK HITS
kv_store-0  ready  2 KiB of 4 KiB  3 KiB of 8 KiB  7            9
kv_store-1  down   -               -               -            -
)"));
  }
}

TEST(Views, ATraceSaysWhereThePromptLeftItsConversation) {
  Json trace = Json::parse(R"({"reused_tokens": {"worker": 64, "disk": 0},
    "divergence": {"previous_request": "r1", "token": 70, "message": 2, "role": "user", "lost_tokens": 500}})");
  EXPECT_EQ(trace_view(trace), R"(reused tokens  worker 64, disk 0
divergence     at token 70, in messages[2] (user); 500 tokens of r1 could not be reused
)");
  trace["divergence"]["message"] = -1;
  EXPECT_THAT(trace_view(trace), HasSubstr("at token 70; 500 tokens"));
  trace["divergence"] = nullptr;
  EXPECT_THAT(trace_view(trace), HasSubstr("divergence     -\n"));
}

TEST(Clearing, SumsTheBlocksAndNotesATenantThatTheFileLacks) {
  const Json actors = Json::parse(R"([{"id": "decode-0", "blocks": 2}, {"id": "kv_store-0", "blocks": 3}])");
  const auto outcome = [&](const std::optional<std::string>& tenant, const std::vector<ApiKey>& keys) {
    return test::must(admin::clearing_outcome({tenant}, keys, actors));
  };
  EXPECT_EQ(outcome({}, {})["blocks"], 5);
  EXPECT_EQ(outcome({}, {})["note"], nullptr);
  EXPECT_EQ(outcome("default", {})["note"], nullptr);
  EXPECT_EQ(outcome("acme", {{"acme", "key"}})["note"], nullptr);
  EXPECT_EQ(outcome("default", {{"acme", "key"}})["note"], "the cluster's file has no tenant 'default'");
  EXPECT_EQ(outcome("acme", {})["blocks"], 5);
  EXPECT_NE(outcome("acme", {})["note"], nullptr);
}

TEST(Clearing, FailsNamingEachActorThatDidNotAnswer) {
  const Json actors =
      Json::parse(R"([{"id": "a", "error": "x"}, {"id": "b", "blocks": 3}, {"id": "c", "error": "y"}])");
  EXPECT_THAT(admin::clearing_outcome({}, {}, actors),
              test::FailsWith("not cleared: a (x), c (y); the others dropped 3 blocks"));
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
