#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "base/assert.hpp"
#include "kv/block_checksum.hpp"
#include "kv/store/segment_file.hpp"

// Feeds the segment reader arbitrary bytes, for the fuzzer and for the quick test.
namespace troupe::test {

inline constexpr BlockFormat fuzzed_format{.block_bytes = 64};

inline std::string sound_segment() {
  const SegmentShape shape{fuzzed_format.block_bytes, 4, 4};
  std::string bytes(shape.file_bytes(), '\0');
  std::memcpy(bytes.data(), encode_segment_header(fuzzed_format, shape).data(), segment_header_bytes);
  for (uint32_t slot = 0; slot < 3; ++slot) {
    const RecordBytes record = encode_record(fuzzed_format, {.record = {.parent = slot}});
    std::memcpy(&bytes[SegmentShape::record_offset(slot)], record.data(), record.size());
  }
  return bytes;
}

// Gives the header and the first records true checksums, so that changes to them get past that check.
inline std::string resealed(std::string bytes) {
  for (const uint64_t start : {uint64_t{16}, SegmentShape::record_offset(0), SegmentShape::record_offset(1)}) {
    if (start + record_bytes > bytes.size()) break;
    const uint64_t checksum = block_checksum(std::as_bytes(std::span(bytes)).subspan(start, record_bytes - 8));
    std::memcpy(&bytes[start + record_bytes - 8], &checksum, 8);
  }
  return bytes;
}

// Aborts unless what was found lies within the file and the limit.
inline SegmentContents read_and_check(const std::string& bytes, uint64_t limit = GiB) {
  static const int file = memfd_create("segment", MFD_CLOEXEC);
  TROUPE_ASSERT(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  SegmentContents contents = read_segment("/proc/self/fd/" + std::to_string(file), fuzzed_format, limit);
  const SegmentShape& shape = contents.header.shape;
  TROUPE_ASSERT(shape.slots <= most_segment_slots && (shape.slots == 0 || shape.file_bytes() <= limit));
  for (const auto& [slot, block] : contents.blocks) {
    TROUPE_ASSERT(slot < shape.slots && shape.slot_offset(slot + 1) <= bytes.size());
    TROUPE_ASSERT(decode_record(fuzzed_format, encode_record(fuzzed_format, block)) == block);
  }
  return contents;
}

}  // namespace troupe::test
