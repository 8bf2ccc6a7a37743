#pragma once

#include <sys/types.h>

#include <string>

#include "tests/ucx/peer/protocol.hpp"

namespace troupe::test {

// A real second process with a pool. It is killed, at the latest, when this object or the test program ends.
class PeerProcess {
 public:
  PeerProcess();
  ~PeerProcess();
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;

  pid_t pid() const { return pid_; }
  const PoolAddress& address() const { return address_; }

  void start_pull_from(const PoolAddress& source) const { send_address(socket_, source); }
  // "right", or what went wrong.
  std::string pull_outcome() const { return receive_text(socket_); }

  void stop() const;
  void resume() const;
  // Each returns the wait status.
  int end_with(int signal);
  int quit();

 private:
  int wait_for_end();

  pid_t pid_ = 0;
  int socket_ = -1;
  PoolAddress address_;
};

// Sets a variable for this process and the peers that it starts.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
};

// The ports that a process's TCP sockets listen on, as /proc/net/tcp spells them: "0100007F:1F40".
std::vector<std::string> listening_addresses(pid_t pid);

}  // namespace troupe::test
