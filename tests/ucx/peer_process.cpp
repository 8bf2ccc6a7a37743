#include "tests/ucx/peer_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <stdexcept>
#include <utility>

namespace troupe::test {

PeerProcess::PeerProcess() {
  std::array<int, 2> sockets{};
  TROUPE_ASSERT(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) == 0);
  pid_ = fork();
  TROUPE_ASSERT(pid_ >= 0);
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(sockets[1], STDIN_FILENO);
    // UCX's sockets would otherwise stay open in the child.
    close_range(STDERR_FILENO + 1, ~0U, 0);
    // Whatever runs the tests may ignore it.
    static_cast<void>(std::signal(SIGHUP, SIG_DFL));
    execl(TROUPE_UCX_PEER, TROUPE_UCX_PEER, nullptr);
    _exit(1);
  }
  close(sockets[1]);
  socket_ = sockets[0];
  const auto address = receive_address(socket_);
  if (!address) throw std::runtime_error("the peer process did not start");
  address_ = *address;
}

PeerProcess::~PeerProcess() {
  if (pid_ != 0) end_with(SIGKILL);
  close(socket_);
}

void PeerProcess::stop() const {
  kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void PeerProcess::resume() const {
  kill(pid_, SIGCONT);
}

int PeerProcess::end_with(int signal) {
  TROUPE_ASSERT(pid_ != 0);
  kill(pid_, signal);
  return wait_for_end();
}

int PeerProcess::quit() {
  shutdown(socket_, SHUT_WR);
  return wait_for_end();
}

int PeerProcess::wait_for_end() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status;
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): UCX reads the environment only as it starts
}

ScopedVariable::~ScopedVariable() {
  unsetenv(name_);  // NOLINT(concurrency-mt-unsafe): UCX reads the environment only as it starts
}

std::vector<std::string> listening_addresses(pid_t pid) {
  std::set<std::string> open_files;
  std::error_code closed;
  for (const auto& file : std::filesystem::directory_iterator(concat("/proc/", pid, "/fd"))) {
    open_files.insert(std::filesystem::read_symlink(file, closed).string());
  }
  std::vector<std::string> addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
      if (fields[3] == "0A" && open_files.contains(concat("socket:[", fields[9], "]"))) addresses.push_back(fields[1]);
    }
  }
  return addresses;
}

}  // namespace troupe::test
