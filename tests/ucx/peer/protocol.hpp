// What the UCX tests and their peer process share. Each pool starts with a pattern of its own, and pulls land after it.
#pragma once

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "transport/block_transport.hpp"

namespace troupe::test {

inline constexpr uint64_t test_pool_bytes = 1 * GiB;
inline constexpr uint64_t pattern_bytes = 32 * MiB;
inline constexpr ByteCopy whole_pattern = {0, pattern_bytes, pattern_bytes};

std::vector<std::byte> pattern(uint64_t incarnation);
void write_pattern(BlockTransport& transport);

using Pulled = Result<std::vector<uint64_t>>;
std::future<Pulled> start_pull(BlockTransport& transport, const PoolAddress& source, std::vector<ByteCopy> copies,
                               Duration timeout = std::chrono::minutes(2));

void send_text(int socket, const std::string& text);
// Empty once the socket has closed.
std::string receive_text(int socket);
void send_address(int socket, const PoolAddress& address);
std::optional<PoolAddress> receive_address(int socket);

}  // namespace troupe::test
