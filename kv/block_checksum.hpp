#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct XXH3_state_s;

namespace troupe {

// XXH3, 64 bits. It is taken when a store receives a block, and checked after every disk read and transfer from there.
uint64_t block_checksum(std::span<const std::byte> bytes);

// The same value, for a block that comes in pieces.
class RunningChecksum {
 public:
  RunningChecksum();

  void add(std::span<const std::byte> bytes);
  // Of what has been added since the last call.
  uint64_t take();

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace troupe
