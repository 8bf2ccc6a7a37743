#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

namespace troupe {

using TokenId = int32_t;
// A block's place in one worker's KV pool.
using BlockId = int32_t;
inline constexpr BlockId no_block = -1;

// A SHA-256 sum.
using Digest = std::array<uint8_t, 32>;

std::string to_hex(std::span<const uint8_t> bytes);

// From the operating system's generator, so fit for secrets.
uint64_t random_u64();
std::string random_hex(size_t bytes);

}  // namespace troupe
