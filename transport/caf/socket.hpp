#pragma once

#include <optional>
#include <string>
#include <utility>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "cluster/config.hpp"

namespace troupe {

// Owns a TCP socket that is non-blocking, close-on-exec and without Nagle's delay.
class Socket {
 public:
  static Result<Socket> listen(const Address& address);
  // Blocks. Looking the name up can take longer than `timeout`.
  static Result<Socket> connect(const Address& address, Duration timeout);

  Socket(Socket&& other) noexcept : fd_(other.release()) {}
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  // Nothing if no connection waits on the listening socket.
  static Result<std::optional<Socket>> accept(int listener);

  int fd() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  Address local_address() const;
  Address peer_address() const;

 private:
  explicit Socket(int fd);

  int fd_;
};

// The text of an errno value.
std::string system_message(int number);

}  // namespace troupe
