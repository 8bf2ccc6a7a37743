#include "transport/ucx/pull.hpp"

#include <utility>

namespace troupe::ucx {

void join_adjacent(std::span<ByteCopy> copies) {
  ByteCopy* run = nullptr;
  for (ByteCopy& copy : copies) {
    if (run != nullptr && !copy.wants_checksum && run->source_offset + run->bytes == copy.source_offset &&
        run->target_offset + run->bytes == copy.target_offset) {
      run->bytes += std::exchange(copy.bytes, 0);
    } else if (copy.bytes > 0) {
      run = copy.wants_checksum ? nullptr : &copy;
    }
  }
}

Pull::Pull(PullOrder order) : order_(std::move(order)) {
  join_adjacent(order_.copies);
  // An empty copy keeps this value, as nothing of it lands.
  const uint64_t of_nothing = block_checksum({});
  for (const ByteCopy& copy : order_.copies) checksums_.push_back(copy.wants_checksum ? of_nothing : 0);
  advance(landed_, 0);
  rewind();
}

ByteCopy Pull::next() const {
  const ByteCopy& copy = order_.copies[asked_.copy];
  return {copy.source_offset + asked_.byte, copy.target_offset + asked_.byte, copy.bytes - asked_.byte};
}

void Pull::note_landed(std::span<const std::byte> bytes) {
  const size_t index = landed_.copy;
  advance(landed_, bytes.size());
  if (!order_.copies[index].wants_checksum) return;
  running_.add(bytes);
  if (landed_.copy != index) checksums_[index] = running_.take();
}

uint64_t Pull::total_bytes() const {
  uint64_t total = 0;
  for (const ByteCopy& copy : order_.copies) total += copy.bytes;
  return total;
}

void Pull::advance(Position& position, uint64_t bytes) const {
  position.byte += bytes;
  while (position.copy < order_.copies.size() && position.byte == order_.copies[position.copy].bytes) {
    position = {position.copy + 1, 0};
  }
}

}  // namespace troupe::ucx
