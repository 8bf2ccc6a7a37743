#include "transport/ucx/settings.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <system_error>

namespace troupe::ucx {
namespace {

bool has_address(const ifaddrs& interface, const sockaddr* address) {
  if (interface.ifa_addr == nullptr || interface.ifa_addr->sa_family != address->sa_family) return false;
  if (address->sa_family == AF_INET6) {
    const auto ip = [](const sockaddr* any) { return &reinterpret_cast<const sockaddr_in6*>(any)->sin6_addr; };
    return IN6_ARE_ADDR_EQUAL(ip(interface.ifa_addr), ip(address));
  }
  const auto ip = [](const sockaddr* any) { return reinterpret_cast<const sockaddr_in*>(any)->sin_addr.s_addr; };
  // Loopback answers to its whole subnet, and Debian gives a machine's own name 127.0.1.1.
  const in_addr_t mask = (interface.ifa_flags & IFF_LOOPBACK) != 0 ? ip(interface.ifa_netmask) : ~in_addr_t{0};
  return (ip(interface.ifa_addr) & mask) == (ip(address) & mask);
}

// ",mlx5_0:1" for each port.
std::string rdma_ports() {
  std::string ports;
  std::error_code absent;
  for (const auto& device : std::filesystem::directory_iterator("/sys/class/infiniband", absent)) {
    for (const auto& port : std::filesystem::directory_iterator(device.path() / "ports", absent)) {
      ports += concat(",", device.path().filename().string(), ":", port.path().filename().string());
    }
  }
  return ports;
}

// A transport's setting can be spelt with that transport's prefix, its family's, or none.
bool is_set_by_user(const Setting& setting) {
  const std::string name = setting.key.substr(setting.key.starts_with("MM_") ? 3 : 0);
  return std::ranges::any_of(std::initializer_list<const char*>{"UCX_", "UCX_TCP_", "UCX_MM_", "UCX_SYSV_"},
                             [&](const char* prefix) { return std::getenv((prefix + name).c_str()) != nullptr; });
}

}  // namespace

Result<Interface> find_interface(const std::string& host) {
  addrinfo* addresses = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), nullptr, nullptr, &addresses); failure != 0) {
    return bad_input("cannot resolve ", host, ": ", gai_strerror(failure));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> free_addresses(addresses, freeaddrinfo);
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) {
    return unavailable("cannot list the network interfaces: ", std::generic_category().message(errno));
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> free_interfaces(interfaces, freeifaddrs);

  for (const addrinfo* address = addresses; address != nullptr; address = address->ai_next) {
    for (const ifaddrs* interface = interfaces; interface != nullptr; interface = interface->ifa_next) {
      if (!has_address(*interface, address->ai_addr)) continue;
      Interface found{interface->ifa_name, (interface->ifa_flags & IFF_LOOPBACK) != 0};
      if (found.loopback) {  // UCX 1.13 has no IPv6 there
        const sockaddr_in home{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        std::memcpy(&found.address, &home, sizeof home);
      } else {
        std::memcpy(&found.address, interface->ifa_addr, address->ai_addrlen);
      }
      return found;
    }
  }
  return bad_input("no network interface of this machine has the address ", host);
}

std::vector<Setting> default_settings(const Interface& interface) {
  std::vector<Setting> settings = {
      // UCX has one list for TCP and RDMA.
      {"NET_DEVICES", interface.loopback ? interface.name : interface.name + rdma_ports()},
      {"AF_PRIO", interface.address.ss_family == AF_INET6 ? "inet6" : "inet"},
      // posix needs room in /dev/shm and fills its memory at once. cma aborts when a peer dies in mid-transfer.
      {"TLS", "^posix,cma"},
      // System V memory goes with its last user, however that ends. Without it, private memory is slower but works.
      {"ALLOC_PRIO", "md:sysv,mmap"},
      // Huge pages would be set aside for the whole pool at once.
      {"MM_HUGETLB_MODE", "n"},
      // Without this, an endpoint that handles errors falls back from shared memory to TCP, and says nothing.
      {"MM_ERROR_HANDLING", "y"},
      // A machine that does not answer must not hold up the progress thread.
      {"CONN_NB", "y"},
      {"TX_SEG_SIZE", "256K"},
      {"RX_SEG_SIZE", "256K"},
  };
  std::erase_if(settings, is_set_by_user);
  return settings;
}

}  // namespace troupe::ucx
