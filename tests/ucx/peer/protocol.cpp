#include "tests/ucx/peer/protocol.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace troupe::test {

std::vector<std::byte> pattern(uint64_t incarnation) {
  std::vector<std::byte> bytes(pattern_bytes);
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = (incarnation + at) * 0x9E3779B97F4A7C15U;
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  return bytes;
}

void write_pattern(BlockTransport& transport) {
  std::memcpy(transport.pool().data(), pattern(transport.address().incarnation).data(), pattern_bytes);
}

std::future<Pulled> start_pull(BlockTransport& transport, const PoolAddress& source, std::vector<ByteCopy> copies,
                               Duration timeout) {
  const auto outcome = std::make_shared<std::promise<Pulled>>();
  auto future = outcome->get_future();
  transport.pull(source, std::move(copies), timeout,
                 [outcome](Pulled pulled) { outcome->set_value(std::move(pulled)); });
  return future;
}

void send_text(int socket, const std::string& text) {
  send(socket, text.data(), text.size(), MSG_NOSIGNAL);
}

std::string receive_text(int socket) {
  std::string text(8 * KiB, '\0');
  text.resize(std::max<ssize_t>(recv(socket, text.data(), text.size(), 0), 0));
  return text;
}

void send_address(int socket, const PoolAddress& address) {
  send_text(socket, std::to_string(address.incarnation));
  send_text(socket, address.bytes);
}

std::optional<PoolAddress> receive_address(int socket) {
  const std::string incarnation = receive_text(socket);
  if (incarnation.empty()) return std::nullopt;
  return PoolAddress{std::stoull(incarnation), receive_text(socket)};
}

}  // namespace troupe::test
