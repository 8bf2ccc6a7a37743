#include "cluster/config_diff.hpp"

#include "tests/support/results.hpp"

namespace troupe {
namespace {

using testing::ElementsAre;

ClusterConfig parsed(const std::string& keys, const std::string& model = "a/b") {
  return test::must(parse_cluster_config(concat("model: ", model, '\n', keys), "/etc/troupe/cluster.yaml"));
}

std::vector<std::string> changes(const std::string& from, const std::string& to) {
  return describe_changes(parsed(from), parsed(to));
}

const std::string node_a = "\n  a: {address: 'localhost:1'}", node_b = "\n  b: {address: 'localhost:2'}";

TEST(ConfigDiff, WritingOutADefaultChangesNothing) {
  EXPECT_THAT(changes("", "listen: 127.0.0.1:8000\npools: {decode: {max_batch: 64}}"), ElementsAre());
}

TEST(ConfigDiff, EachChangedKeyIsALine) {
  EXPECT_THAT(changes("pools: {decode: {replicas: 2, kv_cache: 1g, threads: 1}}",
                      "pools: {decode: {replicas: 3, kv_cache: 1073741825, cpus: 0-2}}\n"
                      "routing: {policy: round_robin, max_wait: 250ms}"),
              ElementsAre("pools.decode.cpus: (none) -> [0, 1, 2]", "pools.decode.kv_cache: 1 GiB -> 1073741825 B",
                          "pools.decode.replicas: 2 -> 3", "pools.decode.threads: 1 -> (none)",
                          "routing.max_wait: (none) -> 0.25s", "routing.policy: cost -> round_robin"));
}

TEST(ConfigDiff, AStoresKeysAreLinesToo) {
  EXPECT_THAT(changes("", "pools: {decode: {}, kv_store: {memory: 2g, disk: 20g, max_age: 1h}}"),
              ElementsAre("pools.kv_store.disk: (none) -> 20 GiB", "pools.kv_store.max_age: (none) -> 3600s",
                          "pools.kv_store.memory: 1 GiB -> 2 GiB", "pools.kv_store.replicas: 0 -> 1"));
}

TEST(ConfigDiff, ApiKeysAreCountedAndNotShown) {
  EXPECT_THAT(changes("api_keys: {a: [k1, k2], b: k3}", "api_keys: {a: [k4, k2, k5], b: k3}"),
              ElementsAre("api_keys.a: 1 key removed", "api_keys.a: 2 keys added"));
}

TEST(ConfigDiff, NodesMayComeAndGo) {
  const ClusterConfig one = parsed("nodes:" + node_a), two = parsed("nodes:" + node_a + node_b);
  EXPECT_TRUE(check_applicable(one, two));
  EXPECT_TRUE(check_applicable(two, one));
  EXPECT_THAT(describe_changes(one, two),
              testing::IsSupersetOf({"nodes.b.address: (none) -> localhost:2", "pools.decode.nodes: [a] -> [a, b]"}));
}

TEST(ConfigDiff, WhatNeedsARestartIsRefusedByKey) {
  const std::string fixed = "admin: a:1\nstate_dir: /s\n", nodes = "nodes:" + node_a + node_b;
  const std::vector<std::array<std::string, 3>> cases = {
      {"listen", fixed, fixed + "listen: a:2"},
      {"admin", "", "admin: a:2"},
      {"state_dir", "", "state_dir: /t"},
      {"tls", "", "tls: certs"},
      {"tls", "tls: certs", ""},
      {"nodes", nodes, "nodes:" + node_b + node_a},
      {"nodes.b.address", nodes, "nodes:" + node_a + "\n  b: {address: 'localhost:3'}"},
  };
  for (const auto& [key, from, to] : cases) {
    EXPECT_THAT(check_applicable(parsed(from), parsed(to)), test::FailsWith(key + ": cannot change from"));
  }
  EXPECT_THAT(check_applicable(parsed(""), parsed("", "c/d")),
              test::FailsWith("model: cannot change from a/b to c/d in a running cluster; restart"));
}

}  // namespace
}  // namespace troupe
