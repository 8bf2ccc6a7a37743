// The other process in the UCX tests. It writes its pool's address to its standard input, which is a packet socket.
// Sent an address, it pulls from there and answers with the outcome. It ends when the socket closes.
#include <unistd.h>

#include <cstring>

#include "tests/ucx/peer/protocol.hpp"

namespace troupe::test {
namespace {

std::string pull_and_check(BlockTransport& transport, const PoolAddress& source) {
  const auto target = transport.pool().subspan(pattern_bytes, pattern_bytes);
  std::memset(target.data(), 0, target.size());
  const Pulled pulled = start_pull(transport, source, {whole_pattern}).get();
  if (!pulled) return pulled.error().message;
  return std::memcmp(target.data(), pattern(source.incarnation).data(), pattern_bytes) == 0 ? "right" : "wrong bytes";
}

int serve() {
  auto made = make_ucx_transport({.pool_bytes = test_pool_bytes});
  if (!made) return 1;
  BlockTransport& transport = **made;
  write_pattern(transport);
  send_address(STDIN_FILENO, transport.address());
  while (const auto source = receive_address(STDIN_FILENO)) send_text(STDIN_FILENO, pull_and_check(transport, *source));
  return 0;
}

}  // namespace
}  // namespace troupe::test

int main() {
  return troupe::test::serve();
}
