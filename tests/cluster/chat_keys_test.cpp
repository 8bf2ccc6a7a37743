// The keys that say how chats are spelt, and which browsers may send them.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cluster/config.hpp"
#include "cluster/config_diff.hpp"
#include "tests/support/results.hpp"

namespace troupe {
namespace {

using test::FailsWith;
using test::must;
using testing::ElementsAre;

Result<ClusterConfig> parse(std::string_view keys) {
  return parse_cluster_config(concat("model: a/b\n", keys), "/etc/troupe/cluster.yaml");
}

TEST(ChatKeys, ByDefaultTheModelDecidesAndNoBrowserIsLetIn) {
  const ClusterConfig config = must(parse(""));
  EXPECT_FALSE(config.chat_template);
  EXPECT_EQ(config.tool_format, "auto");
  EXPECT_EQ(config.reasoning_format, "auto");
  EXPECT_THAT(config.cors_origins, ElementsAre());
}

TEST(ChatKeys, ATemplateIsFoundFromTheFilesFolder) {
  EXPECT_EQ(must(parse("chat_template: own/chat.jinja")).chat_template, "/etc/troupe/own/chat.jinja");
  EXPECT_EQ(must(parse("chat_template: /srv/chat.jinja")).chat_template, "/srv/chat.jinja");
}

TEST(ChatKeys, FormatsAreTakenByName) {
  for (const char* name : {"auto", "generic", "hermes", "kimi_k2", "qwen3_coder", "pythonic"}) {
    EXPECT_EQ(must(parse(concat("tool_format: ", name))).tool_format, name);
  }
  for (const char* name : {"auto", "none", "think", "mistral"}) {
    EXPECT_EQ(must(parse(concat("reasoning_format: ", name))).reasoning_format, name);
  }
  EXPECT_THAT(parse("tool_format: think"), FailsWith("tool_format"));
  EXPECT_THAT(parse("reasoning_format: hermes"), FailsWith("reasoning_format"));
}

TEST(ChatKeys, OriginsAreSpeltAsBrowsersSendThem) {
  EXPECT_THAT(must(parse("cors: '*'")).cors_origins, ElementsAre("*"));
  EXPECT_THAT(must(parse("cors: ['https://example.com', 'http://[::1]:3000']")).cors_origins,
              ElementsAre("https://example.com", "http://[::1]:3000"));
  for (const char* origin :
       {"example.com", "https://", "https://example.com/", "https://Example.com", "https://*.example.com"}) {
    EXPECT_THAT(parse(concat("cors: ['", origin, "']")), FailsWith("is not an origin")) << origin;
  }
}

TEST(ChatKeys, EachNeedsARestart) {
  const std::vector<std::pair<std::string, std::string>> cases{{"chat_template", "chat.jinja"},
                                                               {"tool_format", "hermes"},
                                                               {"reasoning_format", "none"},
                                                               {"cors", "'*'"},
                                                               {"log_format", "json"}};
  const ClusterConfig without = must(parse(""));
  for (const auto& [key, value] : cases) {
    const ClusterConfig with = must(parse(concat(key, ": ", value)));
    EXPECT_THAT(check_applicable(without, with), FailsWith(key + ": cannot change from"));
    EXPECT_THAT(check_applicable(with, without), FailsWith(key + ": cannot change from"));
    EXPECT_TRUE(check_applicable(with, with)) << key;
  }
}

}  // namespace
}  // namespace troupe
