#include "api/http/listener.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

namespace troupe {
namespace {

Error cannot_listen(const Address& address, const std::string& reason) {
  return unavailable("cannot listen on ", to_string(address), ": ", reason);
}

uint16_t port_of(const sockaddr_storage& address) {
  return ntohs(address.ss_family == AF_INET6 ? reinterpret_cast<const sockaddr_in6&>(address).sin6_port
                                             : reinterpret_cast<const sockaddr_in&>(address).sin_port);
}

}  // namespace

Listener::Listener(int fd, Address address) : fd_(fd), address_(std::move(address)) {}

Listener::Listener(Listener&& other) noexcept
    : fd_(std::exchange(other.fd_, -1)), address_(std::move(other.address_)) {}

Listener& Listener::operator=(Listener&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(address_, other.address_);
  return *this;
}

Listener::~Listener() {
  if (fd_ >= 0) close(fd_);
}

Result<Listener> bind_listener(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int failure = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (failure != 0) return cannot_listen(address, gai_strerror(failure));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);

  int error = 0;
  for (const addrinfo* option = found; option != nullptr; option = option->ai_next) {
    Listener listener(socket(option->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), address);
    const int fd = listener.fd();
    const int on = 1;
    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, option->ai_addr, option->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, reinterpret_cast<sockaddr*>(&bound), &size) == 0) {
      listener.address_.port = port_of(bound);
      return listener;
    }
    error = errno;
    // Going on to the name's next address would leave two servers answering to it.
    if (error == EADDRINUSE) return cannot_listen(address, "the port is in use");
  }
  return cannot_listen(address, std::generic_category().message(error));
}

}  // namespace troupe
