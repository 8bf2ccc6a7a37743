#include "transport/ucx/pool_description.hpp"

#include <xxhash.h>

#include <cstring>

namespace troupe::ucx {
namespace {

constexpr uint64_t format_version = 1;

// Followed by the worker address and the remote key.
struct Header {
  uint64_t checksum = 0;  // of the rest, seeded with the incarnation
  uint64_t version = format_version;
  uint64_t base = 0;
  uint64_t bytes = 0;
  uint64_t worker_address_bytes = 0;
};

uint64_t checksum(const PoolAddress& address) {
  const std::string_view rest = std::string_view(address.bytes).substr(sizeof(Header::checksum));
  return XXH64(rest.data(), rest.size(), address.incarnation);
}

}  // namespace

PoolAddress pack(const PoolDescription& pool) {
  const Header header{.base = pool.base, .bytes = pool.bytes, .worker_address_bytes = pool.worker_address.size()};
  PoolAddress address{pool.incarnation, {reinterpret_cast<const char*>(&header), sizeof header}};
  address.bytes += pool.worker_address;
  address.bytes += pool.remote_key;
  const uint64_t sum = checksum(address);
  std::memcpy(address.bytes.data(), &sum, sizeof sum);
  return address;
}

Result<PoolDescription> unpack(const PoolAddress& address) {
  Header header;
  if (address.bytes.size() < sizeof header) return bad_input("the pool address is damaged");
  std::memcpy(&header, address.bytes.data(), sizeof header);
  const std::string rest = address.bytes.substr(sizeof header);
  if (header.checksum != checksum(address) || header.worker_address_bytes >= rest.size()) {
    return bad_input("the pool address is damaged");
  }
  if (header.version != format_version) return unsupported("the pool address is from another version of Troupe");
  return PoolDescription{address.incarnation, header.base, header.bytes, rest.substr(0, header.worker_address_bytes),
                         rest.substr(header.worker_address_bytes)};
}

}  // namespace troupe::ucx
