#pragma once

#include "base/error.hpp"
#include "cluster/config.hpp"

namespace troupe {

// Owns a listening TCP socket, which is non-blocking and close-on-exec.
class Listener {
 public:
  Listener(Listener&& other) noexcept;
  Listener& operator=(Listener&& other) noexcept;
  ~Listener();

  int fd() const { return fd_; }
  // The host as it was asked for, with the port that was bound.
  const Address& address() const { return address_; }

 private:
  friend Result<Listener> bind_listener(const Address& address);
  Listener(int fd, Address address);

  int fd_;
  Address address_;
};

Result<Listener> bind_listener(const Address& address);

}  // namespace troupe
