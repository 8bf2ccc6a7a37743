#pragma once

#include <map>
#include <string>

#include "actors/node/supervised.hpp"
#include "cluster/config.hpp"

namespace troupe {

// The agents that `troupe up` runs over ssh. Each gets the file's text on its standard input, as its length on a
// line and then its bytes, and stops when that input ends; so none outlives `up`.
class RemoteAgents {
 public:
  // Starts the agents that are due, and lets go of those that `config` no longer has once they have ended.
  // The error is that of one that ended or could not start.
  Status supervise(const ClusterConfig& config, const std::filesystem::path& file, const std::string& text, Time now);
  // Tells them all to stop, and starts no more.
  void dismiss();
  bool any_running() const;
  std::optional<Time> next_start() const;

 private:
  struct Agent {
    Supervised ssh;
    kj::AutoCloseFd input;
  };

  std::map<std::string, Agent> agents_;
  bool dismissed_ = false;
};

// The other end: reads the text from standard input.
Result<std::string> receive_config_text();

}  // namespace troupe
