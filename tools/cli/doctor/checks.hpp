#pragma once

// The checks of one machine against its part of a cluster. None leaves anything behind.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "actors/node/machine.hpp"
#include "cluster/config.hpp"
#include "transport/ucx_survey.hpp"

namespace troupe::cli {

// A problem keeps the cluster from running as its file says. With a warning it runs, but not as well as it could.
enum class Verdict : uint8_t { ok, warning, problem };

struct Finding {
  std::string name;
  Verdict verdict = Verdict::ok;
  std::string detail;
  std::string remedy;

  // The first of the gravest remedies stands.
  Finding& mark(Verdict graver, const std::string& reason, std::string advice);
};

// A replica's ranks on this node.
struct LocalReplica {
  std::string id;
  Pool pool = Pool::router;
  PoolConfig settings;
  std::vector<int32_t> ranks;
  bool on_gpus = false;  // once check_gpus has run

  bool has_model() const { return runs_model(pool) || !settings.draft.model.empty(); }
};

// What `up` would put on one node.
struct NodeShare {
  NodeShare(ClusterConfig cluster, size_t index);

  ClusterConfig config;
  NodeConfig node;
  bool is_first;
  std::vector<LocalReplica> replicas;  // decode before prefill, as they get GPUs
  bool is_running = false;

  bool has(Pool pool) const;
};

Finding check_cpu(const NodeShare& share, const Machine& machine);
// `names` are the GPUs that CUDA shows.
Finding check_gpus(NodeShare& share, const Result<std::vector<std::string>>& names);
Result<std::vector<std::string>> list_gpus();
Finding check_memory(const NodeShare& share, const Machine& machine);

Finding check_ucx(const NodeShare& share, const Result<UcxSurvey>& ucx);
Finding check_locked_memory(bool has_rdma);
Finding check_open_files(const NodeShare& share);
// `served` is where the running cluster says that it listens.
std::vector<Finding> check_ports(const NodeShare& share, const std::optional<Address>& served);

Finding check_state_folder(const NodeShare& share);
Finding check_disk_access(const NodeShare& share);
// `model` is a folder or a hub id. Without one, only the cache is checked.
Finding check_model(const std::optional<std::string>& model);
// Those of the chat template, the draft model and the certificates that this node needs.
std::vector<Finding> check_named_files(const NodeShare& share);

}  // namespace troupe::cli
