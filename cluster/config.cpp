#include "cluster/config.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "cluster/settings.hpp"
#include "cluster/spelling.hpp"

namespace troupe {
namespace {

bool is_ip_address(int family, const std::string& host) {
  in6_addr bytes{};
  return host.find('\0') == std::string::npos && inet_pton(family, host.c_str(), &bytes) == 1;
}

bool is_name_or_ipv4(const std::string& host) {
  // The resolver would take "127.1" or "8000" for an address.
  if (host.find_first_not_of("0123456789.") == std::string::npos) return is_ip_address(AF_INET, host);
  return std::ranges::all_of(host, [](unsigned char c) { return std::isalnum(c) || c == '.' || c == '-' || c == '_'; });
}

}  // namespace

Result<Address> parse_address(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string host(text.substr(0, colon));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == std::string_view::npos || !(bracketed ? is_ip_address(AF_INET6, host) : is_name_or_ipv4(host))) {
    return bad_input("'", printable(text),
                     "' is not HOST:PORT; write 127.0.0.1:8000 or \"[::1]:8000\" for this machine only, "
                     "or 0.0.0.0:8000 for every interface");
  }
  const auto port = parse_count(text.substr(colon + 1), 0, UINT16_MAX);
  if (!port) return bad_input("the port ", port.error().message);
  return Address{host, static_cast<uint16_t>(*port)};
}

std::string to_string(const Address& address) {
  const bool ipv6 = address.host.find(':') != std::string::npos;
  return ipv6 ? concat('[', address.host, "]:", address.port) : concat(address.host, ':', address.port);
}

std::string_view to_string(Pool pool) {
  constexpr std::array<std::string_view, 3> names = {"router", "prefill", "decode"};
  return names.at(static_cast<size_t>(pool));
}

Result<DeviceKind> parse_device_kind(std::string_view text) {
  constexpr std::array<std::string_view, 3> names = {"auto", "cpu", "cuda"};
  // By spelling it is nearest to its opposite.
  if (text == "gpu" || text == "GPU") return bad_input("'", text, "' is not a choice; did you mean 'cuda'?");
  return static_cast<DeviceKind>(TROUPE_TRY(choose(text, names)));
}

}  // namespace troupe
