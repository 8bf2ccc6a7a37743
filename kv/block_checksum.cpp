#include "kv/block_checksum.hpp"

#include <xxhash.h>
#ifdef __x86_64__
// Points the calls below at the widest vectors that this CPU has. The plain ones use SSE2.
#include <xxh_x86dispatch.h>
#endif

#include "base/assert.hpp"

namespace troupe {

uint64_t block_checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

RunningChecksum::RunningChecksum() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  TROUPE_ASSERT(state_ != nullptr);
  XXH3_64bits_reset(state_.get());
}

void RunningChecksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t RunningChecksum::take() {
  const uint64_t checksum = XXH3_64bits_digest(state_.get());
  XXH3_64bits_reset(state_.get());
  return checksum;
}

}  // namespace troupe
