#include "actors/process/subprocess.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace troupe {

Result<Subprocess> Subprocess::start(const std::string& program, std::vector<std::string> arguments,
                                     const std::map<int, int>& descriptors) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  const int first_unused = std::max(STDERR_FILENO, descriptors.empty() ? 0 : descriptors.rbegin()->first) + 1;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Copied out of the way first, since one of ours may have the number that another is to get.
  std::vector<kj::AutoCloseFd> copies;
  for (const auto& [theirs, ours] : descriptors) {
    copies.emplace_back(fcntl(ours, F_DUPFD_CLOEXEC, first_unused));
    posix_spawn_file_actions_adddup2(&actions, copies.back().get(), theirs);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, first_unused);

  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, program.c_str(), &actions, &attributes, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return unavailable("cannot run ", arguments.front(), ": ", std::strerror(error));
  return Subprocess(pid);
}

Subprocess::~Subprocess() {
  kill();
  if (pid_ != 0) waitpid(pid_, nullptr, 0);
}

void Subprocess::kill() const {
  if (pid_ != 0) ::kill(pid_, SIGKILL);
}

std::optional<std::string> Subprocess::reap() {
  int status = 0;
  if (pid_ == 0 || waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  pid_ = 0;
  if (WIFEXITED(status)) return concat("exited with status ", WEXITSTATUS(status));
  return concat("was killed by signal ", WTERMSIG(status), " (", sigdescr_np(WTERMSIG(status)), ")");
}

Result<kj::AutoCloseFd> memory_file(std::span<const char> bytes) {
  kj::AutoCloseFd file(memfd_create("troupe", MFD_CLOEXEC));
  if (file.get() < 0 || !write_all(file.get(), bytes)) return unavailable("cannot make a file: ", std::strerror(errno));
  return file;
}

std::string read_all(int descriptor) {
  struct stat file{};
  if (fstat(descriptor, &file) != 0) return {};
  std::string bytes(file.st_size, '\0');
  bytes.resize(std::max<ssize_t>(0, pread(descriptor, bytes.data(), bytes.size(), 0)));
  return bytes;
}

bool write_all(int descriptor, std::span<const char> bytes) {
  return write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes);
}

}  // namespace troupe
