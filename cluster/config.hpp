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

namespace troupe {

struct Address {
  std::string host;
  uint16_t port = 0;  // 0 lets the system choose

  bool operator==(const Address&) const = default;
};

// "127.0.0.1:8000", "gpu-a:7000" or "[::1]:8000".
Result<Address> parse_address(std::string_view text);
std::string to_string(const Address& address);

enum class Pool : uint8_t { router, prefill, decode };
std::string_view to_string(Pool pool);

enum class DeviceKind : uint8_t { automatic, cpu, cuda };
Result<DeviceKind> parse_device_kind(std::string_view text);

enum class Disaggregate : uint8_t { automatic, always, never };

struct PoolConfig {
  int32_t replicas = 0;
  DeviceKind device = DeviceKind::automatic;  // the cluster's, unless the pool overrides it
  std::optional<int32_t> threads;             // absent: an even share of the cores
  std::vector<int32_t> cpus;                  // the cores that the pool's replicas share out; empty: any
  std::optional<uint64_t> kv_cache_bytes;     // absent: up to 2 GiB
  int32_t max_batch = 64;
  int32_t chunk_tokens = 512;
};

struct RoutingConfig {
  Disaggregate disaggregate = Disaggregate::automatic;
  int32_t max_queue = 256;
  std::optional<Duration> max_wait;
};

// cluster.yaml, checked, with every default filled in.
struct ClusterConfig {
  std::string model;           // as written: the model's name in the API
  std::string model_location;  // a hub id, or an absolute folder
  Address listen;
  Address admin;
  std::filesystem::path state_dir;
  std::map<Pool, PoolConfig> pools;  // every pool is present, if only with no replicas
  RoutingConfig routing;
};

// A mistake is reported as "FILE:LINE: key: what is wrong; a suggestion".
Result<ClusterConfig> load_cluster_config(const std::filesystem::path& file);

// The cluster of `troupe serve`: one router, and one decode worker on every core.
ClusterConfig single_worker_config(const std::string& model, const Address& listen, DeviceKind device);

}  // namespace troupe
