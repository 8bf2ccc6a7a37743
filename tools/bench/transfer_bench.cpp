// troupe_transfer_bench BLOCK_BYTES POOL_BLOCKS SECONDS
// One process pulls blocks from scattered places of another's pool to scattered places of its own, checks every
// checksum, and prints the transport and the bytes a second. transfers.py sets this beside ucx_perftest.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <future>
#include <iostream>
#include <numeric>
#include <random>

#include "base/units.hpp"
#include "kv/block_checksum.hpp"
#include "transport/block_transport.hpp"

namespace troupe {
namespace {

constexpr size_t blocks_per_pull = 32;
constexpr size_t pulls_at_once = 2;

struct Shape {
  uint64_t block_bytes = 0;
  uint64_t blocks = 0;
};

// Each process fills its own pool alike, so the puller knows the checksums and has touched its pages.
Result<std::unique_ptr<BlockTransport>> make_filled_pool(Shape shape) {
  auto transport = TROUPE_TRY(make_ucx_transport({.pool_bytes = shape.block_bytes * shape.blocks}));
  const auto pool = transport->pool();
  for (uint64_t at = 0; at + sizeof at <= pool.size(); at += sizeof at) std::memcpy(&pool[at], &at, sizeof at);
  return transport;
}

Status own(Shape shape, int socket) {
  const auto transport = TROUPE_TRY(make_filled_pool(shape));
  const PoolAddress& address = transport->address();
  send(socket, &address.incarnation, sizeof address.incarnation, MSG_NOSIGNAL);
  send(socket, address.bytes.data(), address.bytes.size(), MSG_NOSIGNAL);
  char until_closed = 0;
  recv(socket, &until_closed, 1, 0);
  return {};
}

Result<PoolAddress> receive_address(int socket) {
  PoolAddress address{0, std::string(8 * KiB, '\0')};
  recv(socket, &address.incarnation, sizeof address.incarnation, 0);
  const ssize_t size = recv(socket, address.bytes.data(), address.bytes.size(), 0);
  if (size <= 0) return unavailable("the owner did not start");
  address.bytes.resize(size);
  return address;
}

class Puller {
 public:
  Puller(Shape shape, BlockTransport& transport, PoolAddress source)
      : shape_(shape), transport_(transport), source_(std::move(source)), order_(shape.blocks) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::shuffle(order_, std::mt19937(std::random_device()()));
    for (uint64_t block = 0; block < shape.blocks; ++block) {
      checksums_.push_back(block_checksum(transport.pool().subspan(block * shape.block_bytes, shape.block_bytes)));
    }
  }

  bool has_pulled_every_block() const { return next_ >= shape_.blocks; }

  // Returns the bytes a second.
  Result<double> run(double seconds) {
    const Time begun = Clock::now();
    const uint64_t first = next_;
    std::deque<std::future<Status>> pulls;
    while (true) {
      while (pulls.size() < pulls_at_once && to_seconds(Clock::now() - begun) < seconds) pulls.push_back(start_pull());
      if (pulls.empty()) break;
      TROUPE_TRY(pulls.front().get());
      pulls.pop_front();
    }
    return static_cast<double>((next_ - first) * shape_.block_bytes) / to_seconds(Clock::now() - begun);
  }

 private:
  std::future<Status> start_pull() {
    std::vector<ByteCopy> copies;
    std::vector<uint64_t> expected;
    for (; copies.size() < blocks_per_pull; ++next_) {
      const uint64_t from = order_[next_ % shape_.blocks];
      const uint64_t to = order_[(next_ + shape_.blocks / 2) % shape_.blocks];
      copies.push_back({from * shape_.block_bytes, to * shape_.block_bytes, shape_.block_bytes, true});
      expected.push_back(checksums_[from]);
    }
    const auto outcome = std::make_shared<std::promise<Status>>();
    auto future = outcome->get_future();
    transport_.pull(source_, std::move(copies), std::chrono::seconds(10), [=](Result<std::vector<uint64_t>> arrived) {
      if (!arrived) return outcome->set_value(arrived.error());
      outcome->set_value(*arrived == expected ? Status() : internal_error("a checksum is wrong"));
    });
    return future;
  }

  Shape shape_;
  BlockTransport& transport_;
  PoolAddress source_;
  std::vector<uint64_t> order_;
  std::vector<uint64_t> checksums_;
  uint64_t next_ = 0;
};

Status pull(Shape shape, double seconds, int socket) {
  const auto transport = TROUPE_TRY(make_filled_pool(shape));
  const PoolAddress source = TROUPE_TRY(receive_address(socket));
  Puller puller(shape, *transport, source);
  // The first pass connects, and over shared memory it maps the owner's pages.
  while (!puller.has_pulled_every_block()) TROUPE_TRY(puller.run(seconds / 4));
  const double rate = TROUPE_TRY(puller.run(seconds));
  std::cout << transport->links().at(0).transport << ' ' << rate << '\n';
  return {};
}

Status run(std::span<char*> arguments) {
  Shape shape;
  double seconds = 0;
  std::stringstream words;
  for (const char* argument : arguments) words << argument << ' ';
  if (!(words >> shape.block_bytes >> shape.blocks >> seconds) || seconds <= 0) {
    return bad_input("usage: troupe_transfer_bench BLOCK_BYTES POOL_BLOCKS SECONDS");
  }
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) != 0) return unavailable("cannot make a socket pair");
  const pid_t owner = fork();
  if (owner < 0) return unavailable("cannot start the owner");
  close(sockets[owner == 0 ? 0 : 1]);
  if (owner == 0) return own(shape, sockets[1]);
  Status status = pull(shape, seconds, sockets[0]);
  close(sockets[0]);
  waitpid(owner, nullptr, 0);
  return status;
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) {
  const troupe::Status status = troupe::run(std::span(arguments, count).subspan(1));
  if (!status) std::cerr << status.error().message << '\n';
  return status ? 0 : 1;
}
