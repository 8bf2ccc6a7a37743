#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "device/parallelism.hpp"
#include "device/precision.hpp"

namespace troupe {

struct Address {
  std::string host;
  uint16_t port = 0;  // 0 lets the system choose

  bool operator==(const Address&) const = default;
};

// "127.0.0.1:8000", "gpu-a:7000" or "[::1]:8000".
Result<Address> parse_address(std::string_view text);
std::string to_string(const Address& address);
// Both go by the text of the host, and resolve nothing.
bool is_loopback(const Address& address);
bool is_wildcard(const Address& address);

enum class Pool : uint8_t { router, prefill, decode, kv_store, draft };
std::string_view to_string(Pool pool);
inline bool runs_model(Pool pool) {
  return pool == Pool::prefill || pool == Pool::decode;
}
Result<Pool> parse_pool(std::string_view text);

enum class DeviceKind : uint8_t { automatic, cpu, cuda };
std::string_view to_string(DeviceKind device);
Result<DeviceKind> parse_device_kind(std::string_view text);

std::string_view to_string(Quantize quantize);
Result<Quantize> parse_quantize(std::string_view text);
std::string_view to_string(KvType type);
Result<KvType> parse_kv_type(std::string_view text);

enum class DraftMethod : uint8_t { suffix, model, eagle3 };
std::string_view to_string(DraftMethod method);
Result<DraftMethod> parse_draft_method(std::string_view text);

enum class Disaggregate : uint8_t { automatic, always, never };
std::string_view to_string(Disaggregate disaggregate);
Result<Disaggregate> parse_disaggregate(std::string_view text);

enum class RoutingPolicy : uint8_t { cost, round_robin, least_requests };
std::string_view to_string(RoutingPolicy policy);
Result<RoutingPolicy> parse_routing_policy(std::string_view text);

struct NodeConfig {
  std::string name;
  Address address;     // where its agent listens; its other processes listen on the same host
  std::string ssh;     // if not empty, `up` starts its agent at this destination
  std::string binary;  // the path of troupe there; empty: the same as here
};

struct ApiKey {
  std::string tenant;
  std::string key;
};

inline constexpr int32_t max_replicas = 1024;

struct DraftConfig {
  DraftMethod method = DraftMethod::suffix;
  std::string model;   // a hub id, or an absolute folder; empty for `suffix`
  int32_t tokens = 0;  // 0: chosen for each request

  bool operator==(const DraftConfig&) const = default;
};

struct PoolConfig {
  int32_t replicas = 0;
  std::vector<std::string> nodes;             // where replicas may run; never empty
  DeviceKind device = DeviceKind::automatic;  // the cluster's, unless the pool overrides it
  std::optional<int32_t> threads;             // absent: an even share of the cores
  std::vector<int32_t> cpus;                  // the cores that the pool's replicas share out; empty: any
  std::optional<uint64_t> kv_cache_bytes;     // absent: the rest of a GPU, or up to 2 GiB
  int32_t max_batch = 64;
  int32_t chunk_tokens = 512;
  uint64_t memory_bytes = 0;  // of a store, or of a drafter's earlier replies
  uint64_t disk_bytes = 0;    // 0: no disk tier
  std::optional<Duration> max_age;
  std::vector<int32_t> gpus;  // those that the pool's ranks may take on each node; empty: any
  Parallelism parallelism;
  int32_t nodes_per_replica = 1;  // divides the ranks
  DraftConfig draft;              // of the draft pool
};

struct RoutingConfig {
  Disaggregate disaggregate = Disaggregate::automatic;
  RoutingPolicy policy = RoutingPolicy::cost;
  int32_t max_queue = 256;
  std::optional<Duration> max_wait;
};

struct Bounds {
  int32_t least = 0;
  int32_t most = max_replicas;
};

struct AutoscaleConfig {
  // Targets for the means over an interval.
  Duration first_token = std::chrono::seconds(2);
  Duration per_token = std::chrono::milliseconds(100);
  Duration interval = std::chrono::seconds(10);
  Bounds workers{1};  // of both pools together
  Bounds prefill;
  Bounds decode{1};
};

// cluster.yaml, checked, with every default filled in.
struct ClusterConfig {
  std::string model;           // as written: the model's name in the API
  std::string model_location;  // a hub id, or an absolute folder
  Address listen;
  Address admin;
  std::filesystem::path state_dir;
  std::vector<NodeConfig> nodes;  // in the file's order; without any, one named "local" on a free loopback port
  std::optional<std::filesystem::path> tls;  // the folder of certificates
  bool trusted_network = false;
  std::vector<ApiKey> api_keys;      // none: no key is asked for
  std::map<Pool, PoolConfig> pools;  // every pool is present, if only with no replicas
  RoutingConfig routing;
  Precision precision;
  std::optional<std::filesystem::path> chat_template;  // a file to use in place of the model's
  std::string tool_format = "auto";
  std::string reasoning_format = "auto";
  std::vector<std::string> cors_origins;  // "*", or such as "https://example.com"; none: no CORS headers
  std::optional<AutoscaleConfig> autoscale;
  std::string log_format = "text";  // or "json"

  const DraftConfig& draft() const { return pools.at(Pool::draft).draft; }
};

// The file's bytes, which need not be UTF-8.
Result<std::string> read_config_text(const std::filesystem::path& file);
// `file` is not opened: it names the text in messages, and relative folders start from its folder, so it must be
// absolute if the text is to mean the same in another process. A mistake is reported as "FILE:LINE: key: what is wrong;
// a suggestion". The disk decides one thing only: a model shaped like a hub id is a folder where that folder exists.
Result<ClusterConfig> parse_cluster_config(const std::string& text, const std::filesystem::path& file);
// The two above.
Result<ClusterConfig> load_cluster_config(const std::filesystem::path& file);
// Parses `text`, and checks that a model that is not a hub id is a folder on this machine.
Status check_model_folder(const std::string& text, const std::filesystem::path& file);

// The cluster of `troupe serve`: one router, and one decode worker on every core.
std::string single_worker_config_text(const std::string& model, const Address& listen, DeviceKind device);

}  // namespace troupe
