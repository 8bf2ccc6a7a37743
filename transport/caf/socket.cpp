#include "transport/caf/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <vector>

namespace troupe {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof(sockaddr_storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

// IPv4 comes first, so that a name means the same to those who listen and those who dial.
Result<std::vector<Endpoint>> resolve(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return unavailable(gai_strerror(code));
  }
  std::vector<Endpoint> endpoints;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Endpoint& endpoint = endpoints.emplace_back();
    endpoint.size = entry->ai_addrlen;
    std::memcpy(&endpoint.storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(found);
  std::ranges::stable_partition(endpoints, [](const Endpoint& each) { return each.storage.ss_family == AF_INET; });
  return endpoints;
}

Address address_of(int fd, decltype(getsockname) query) {
  Endpoint endpoint;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (query(fd, endpoint.get(), &endpoint.size) != 0 ||
      getnameinfo(endpoint.get(), endpoint.size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {.host = "unknown"};
  }
  return {host.data(), static_cast<uint16_t>(std::stoi(port.data()))};
}

void enable(int fd, int level, int option) {
  const int on = 1;
  setsockopt(fd, level, option, &on, sizeof(on));
}

// Returns an errno value, or 0.
int connect_by(int fd, Endpoint& endpoint, Time deadline) {
  if (::connect(fd, endpoint.get(), endpoint.size) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  pollfd watched{.fd = fd, .events = POLLOUT};
  while (watched.revents == 0) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (left <= 0) return ETIMEDOUT;
    if (poll(&watched, 1, static_cast<int>(left)) < 0 && errno != EINTR) return errno;
  }
  int failure = 0;
  socklen_t size = sizeof(failure);
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &size) == 0 ? failure : errno;
}

}  // namespace

std::string system_message(int number) {
  return std::generic_category().message(number);
}

Socket::Socket(int fd) : fd_(fd) {
  if (fd_ >= 0) enable(fd_, IPPROTO_TCP, TCP_NODELAY);
}

Socket::~Socket() {
  if (fd_ >= 0) close(fd_);
}

Result<Socket> Socket::listen(const Address& address) {
  auto endpoints = TROUPE_TRY(resolve(address));
  int failure = 0;
  for (Endpoint& endpoint : endpoints) {
    Socket socket(::socket(endpoint.storage.ss_family, SOCK_STREAM | socket_flags, 0));
    if (socket.fd_ >= 0) {
      enable(socket.fd_, SOL_SOCKET, SO_REUSEADDR);
      if (bind(socket.fd_, endpoint.get(), endpoint.size) == 0 && ::listen(socket.fd_, SOMAXCONN) == 0) return socket;
    }
    failure = errno;
    // Those who dial the name would reach the port's owner first.
    if (failure == EADDRINUSE) break;
  }
  if (failure == EADDRNOTAVAIL) return unavailable("this machine does not have that address");
  return unavailable(system_message(failure));
}

Result<Socket> Socket::connect(const Address& address, Duration timeout) {
  auto endpoints = TROUPE_TRY(resolve(address));
  const Time deadline = Clock::now() + timeout;
  auto untried = std::ssize(endpoints);
  int first_failure = 0;
  for (Endpoint& endpoint : endpoints) {
    const Time now = Clock::now();
    const Time turn_ends = now + (deadline - now) / untried--;
    Socket socket(::socket(endpoint.storage.ss_family, SOCK_STREAM | socket_flags, 0));
    int failure = socket.fd_ < 0 ? errno : connect_by(socket.fd_, endpoint, turn_ends);
    // TCP joins a socket to itself when the system happens to give it the free port that it dials.
    if (failure == 0 && socket.local_address() == socket.peer_address()) failure = ECONNREFUSED;
    if (failure == 0) return socket;
    if (first_failure == 0) first_failure = failure;
  }
  return unavailable(system_message(first_failure));
}

Result<std::optional<Socket>> Socket::accept(int listener) {
  Socket socket(accept4(listener, nullptr, nullptr, socket_flags));
  if (socket.fd_ >= 0) return std::optional(std::move(socket));
  if (errno == EAGAIN || errno == ECONNABORTED) return std::optional<Socket>();
  return unavailable(system_message(errno));
}

Address Socket::local_address() const {
  return address_of(fd_, getsockname);
}

Address Socket::peer_address() const {
  return address_of(fd_, getpeername);
}

}  // namespace troupe
