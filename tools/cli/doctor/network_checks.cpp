// UCX, the ports, and the limits that bound them.

#include <sys/resource.h>

#include <algorithm>

#include "api/http/listener.hpp"
#include "base/units.hpp"
#include "tools/cli/doctor/checks.hpp"

namespace troupe::cli {
namespace {

// About what a process of a small cluster holds open before any request: logs, event queues, UCX and links to actors.
constexpr uint64_t files_to_start = 32;

Finding check_port(const char* key, const Address& address, bool is_ours) {
  Finding finding{.name = concat(key, "_port"), .detail = to_string(address)};
  if (address.port == 0) return finding.mark(Verdict::ok, "the system chooses one", "");
  const auto listener = bind_listener(address);
  if (listener) return finding.mark(Verdict::ok, "free", "");
  if (is_ours) return finding.mark(Verdict::ok, "held by this cluster", "");
  const std::string setting = finding.name == "node_port" ? "the node's `address`" : concat('`', key, '`');
  if (listener.error().message.ends_with("in use")) {
    return finding.mark(Verdict::problem, "held by something else",
                        concat("stop what `ss -ltnp 'sport = ", address.port, "'` shows, or change ", setting));
  }
  return {finding.name, Verdict::problem, listener.error().message,
          concat("give ", setting, " an address of this machine, and a port above 1023")};
}

}  // namespace

Finding check_ucx(const NodeShare& share, const Result<UcxSurvey>& ucx) {
  Finding finding{.name = "ucx", .detail = ucx_version()};
  if (!ucx) return finding.mark(Verdict::problem, ucx.error().message, "correct or unset the UCX_* variables");
  std::string transports;
  for (const std::string& name : ucx->transports) transports += (transports.empty() ? "" : ", ") + name;
  finding.detail += concat(" on ", ucx->interface, ": ", transports, ucx->has_rdma ? "; RDMA" : "; no RDMA",
                           ucx->reaches_gpus ? "; CUDA-aware" : "; not CUDA-aware");

  const auto is_elsewhere = [&](const NodeConfig& node) {
    return !is_loopback(node.address) && node.address.host != share.node.address.host;
  };
  if (!ucx->has_rdma && std::ranges::count(ucx->transports, "tcp") == 0) {
    finding.mark(Verdict::problem, "peers need TCP or RDMA to connect", "add tcp to UCX_TLS, or unset it");
  } else if (!ucx->has_rdma && std::ranges::any_of(share.config.nodes, is_elsewhere)) {
    finding.mark(Verdict::warning, "KV moves between machines over TCP",
                 "if the machine has an RDMA card, install rdma-core and its driver");
  }
  if (!ucx->reaches_gpus && std::ranges::any_of(share.replicas, &LocalReplica::on_gpus)) {
    finding.mark(Verdict::warning, "KV leaves a GPU through host memory",
                 "build against a CUDA-aware UCX, with TROUPE_UCX_PREFIX");
  }
  return finding;
}

Finding check_locked_memory(bool has_rdma) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {.name = "locked_memory", .detail = "unlimited"};
  Finding finding{.name = "locked_memory", .detail = format_size(limit.rlim_cur)};
  if (!has_rdma) return finding.mark(Verdict::ok, "only RDMA needs more", "");
  // No problem for certain, since CAP_IPC_LOCK or a card that pages on demand gets past it.
  return finding.mark(Verdict::warning, "RDMA locks whole KV pools",
                      "set `ulimit -l unlimited`, or LimitMEMLOCK=infinity under systemd");
}

Finding check_open_files(const NodeShare& share) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // One router may come to hold every running and waiting stream.
  uint64_t wanted = 2 * files_to_start;
  if (share.has(Pool::router)) {
    const PoolConfig& decode = share.config.pools.at(Pool::decode);
    wanted += share.config.routing.max_queue + (static_cast<uint64_t>(decode.replicas) * decode.max_batch);
  }
  // An agent raises its soft limit to the hard one.
  Finding finding{.name = "open_files", .detail = concat("up to ", limit.rlim_max)};
  if (limit.rlim_max >= wanted) return finding;
  return finding.mark(limit.rlim_max < files_to_start ? Verdict::problem : Verdict::warning,
                      concat("this node needs ", wanted, " at full load"),
                      "raise `ulimit -Hn`, or LimitNOFILE under systemd");
}

std::vector<Finding> check_ports(const NodeShare& share, const std::optional<Address>& served) {
  const ClusterConfig& config = share.config;
  std::vector<Finding> findings;
  if (share.has(Pool::router)) {
    // The file may have changed since `up`.
    findings.push_back(
        check_port("listen", config.listen, share.is_running && (!served || served->port == config.listen.port)));
  }
  if (share.is_first) findings.push_back(check_port("admin", config.admin, share.is_running));
  if (share.node.address.port != 0) findings.push_back(check_port("node", share.node.address, share.is_running));
  return findings;
}

}  // namespace troupe::cli
