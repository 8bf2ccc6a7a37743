#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace troupe {

// XXH3, 64 bits. It is taken when a store receives a block, and checked after every disk read and transfer from there.
uint64_t block_checksum(std::span<const std::byte> bytes);

}  // namespace troupe
