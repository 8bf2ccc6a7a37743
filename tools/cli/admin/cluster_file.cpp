#include "tools/cli/admin/cluster_file.hpp"

#include <sys/file.h>

#include <cerrno>

#include "model/files/file_io.hpp"

namespace troupe::cli {

Result<ClusterConfig> find_cluster(const std::string& file) {
  auto config = load_cluster_config(file.empty() ? default_cluster_file : file);
  if (!config && config.error().kind == ErrorKind::not_found && file.empty()) {
    return not_found("there is no cluster.yaml in this folder; name the cluster's file with -f FILE");
  }
  return config;
}

bool agent_is_running(const ClusterConfig& config, const std::string& node) {
  const auto lock = OpenFile::for_reading(config.state_dir / (node.empty() ? "lock" : "lock." + node));
  return lock && flock(lock->descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace troupe::cli
