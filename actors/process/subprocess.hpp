#pragma once

#include <kj/io.h>
#include <sys/types.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace troupe {

// A process that this one started. It is killed and reaped, at the latest, when this object ends.
class Subprocess {
 public:
  // `descriptors` maps the child's to ours. It inherits stdout and stderr, and no other. It has a process group of its
  // own, so that Ctrl-C reaches only its parent.
  static Result<Subprocess> start(const std::string& program, std::vector<std::string> arguments,
                                  const std::map<int, int>& descriptors);

  Subprocess(Subprocess&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  Subprocess& operator=(Subprocess&&) = delete;
  ~Subprocess();

  pid_t pid() const { return pid_; }
  void kill() const;
  // How it ended, such as "was killed by signal 9 (Killed)", if it has.
  std::optional<std::string> reap();

 private:
  explicit Subprocess(pid_t pid) : pid_(pid) {}

  pid_t pid_;
};

// A file with no name, for handing bytes to a child or back.
Result<kj::AutoCloseFd> memory_file(std::span<const char> bytes = {});
// The whole of a regular file; nothing from any other descriptor.
std::string read_all(int descriptor);
bool write_all(int descriptor, std::span<const char> bytes);

}  // namespace troupe
