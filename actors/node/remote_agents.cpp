#include "actors/node/remote_agents.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>

#include "base/units.hpp"

namespace troupe {
namespace {

// ssh hands its command to a shell.
std::string shell_quoted(std::string_view word) {
  std::string quoted = "'";
  for (const char character : word) quoted += character == '\'' ? "'\\''" : std::string(1, character);
  return quoted + "'";
}

Result<Subprocess> start_ssh(const NodeConfig& node, const std::filesystem::path& file, const std::string& text,
                             kj::AutoCloseFd& input) {
  const std::string framed = concat(text.size(), '\n', text);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return unavailable("cannot make a pipe: ", std::strerror(errno));
  const kj::AutoCloseFd output(ends[0]);
  input = kj::AutoCloseFd(ends[1]);
  // With room for all of it, the write cannot block.
  if (fcntl(input.get(), F_SETPIPE_SZ, framed.size()) < 0 || !write_all(input.get(), framed)) {
    return bad_input("the file is too large to send over ssh");
  }
  std::error_code ignored;
  const std::string binary =
      node.binary.empty() ? std::filesystem::read_symlink("/proc/self/exe", ignored).string() : node.binary;
  const std::string command = concat("exec ", shell_quoted(binary), " node --from-up -f ", shell_quoted(file.string()),
                                     " --name ", shell_quoted(node.name));
  return Subprocess::start("ssh",
                           {"ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o",
                            "ServerAliveInterval=15", "--", node.ssh, command},
                           {{STDIN_FILENO, output.get()}});
}

}  // namespace

Status RemoteAgents::supervise(const ClusterConfig& config, const std::filesystem::path& file, const std::string& text,
                               Time now) {
  const auto wanted = [&](const std::string& name) {
    const auto node = std::ranges::find(config.nodes, name, &NodeConfig::name);
    return !dismissed_ && node != config.nodes.end() && !node->ssh.empty();
  };
  Status outcome;
  for (auto& [name, agent] : agents_) {
    const auto ending = agent.ssh.reap(now);
    if (ending && wanted(name)) outcome = unavailable("node ", name, ": its agent, run over ssh, ", *ending);
  }
  std::erase_if(agents_, [&](const auto& entry) { return !entry.second.ssh.running() && !wanted(entry.first); });

  for (const NodeConfig& node : std::span(config.nodes).subspan(1)) {
    if (!wanted(node.name) || !agents_[node.name].ssh.due(now)) continue;
    Agent& agent = agents_[node.name];
    const Status started = agent.ssh.started(start_ssh(node, file, text, agent.input), now);
    if (!started) outcome = started.error().within("node " + node.name);
  }
  return outcome;
}

void RemoteAgents::dismiss() {
  dismissed_ = true;
  for (auto& [name, agent] : agents_) agent.input = nullptr;
}

bool RemoteAgents::any_running() const {
  return std::ranges::any_of(agents_, [](const auto& entry) { return entry.second.ssh.running(); });
}

std::optional<Time> RemoteAgents::next_start() const {
  std::optional<Time> soonest;
  for (const auto& [name, agent] : agents_) {
    if (!agent.ssh.running()) soonest = std::min(soonest.value_or(Time::max()), agent.ssh.next_start());
  }
  return soonest;
}

Result<std::string> receive_config_text() {
  size_t size = 0;
  if (std::cin >> size && std::cin.get() == '\n' && size <= 16 * MiB) {
    std::string text(size, '\0');
    if (std::cin.read(text.data(), std::ssize(text))) return text;
  }
  return bad_input("--from-up needs the configuration on standard input, as `troupe up` sends it");
}

}  // namespace troupe
