#include "kv/block_checksum.hpp"

#include <xxhash.h>

namespace troupe {

uint64_t block_checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace troupe
