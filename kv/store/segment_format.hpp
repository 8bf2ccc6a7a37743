#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "base/units.hpp"
#include "kv/store/stored_block.hpp"

// The bytes of a segment file, as docs/disk-format.md gives them. Any bytes at all are safe to decode.
namespace troupe {

inline constexpr uint64_t disk_page_bytes = 4 * KiB;
inline constexpr uint64_t record_bytes = 160;
inline constexpr uint64_t segment_header_bytes = 16 + record_bytes;
inline constexpr uint32_t most_segment_slots = 1 << 16;

// All zero for an empty slot.
using RecordBytes = std::array<std::byte, record_bytes>;
using SegmentHeaderBytes = std::array<std::byte, segment_header_bytes>;

struct SegmentShape {
  uint64_t block_bytes = 0;
  uint32_t table_slots = 0;
  uint32_t slots = 0;

  // The largest new segment within `bytes`; it may have no slot.
  static SegmentShape within(uint64_t bytes, uint64_t block_bytes);
  // This one, with only the slots that lie within `bytes`.
  SegmentShape cut_to(uint64_t bytes) const;

  static uint64_t record_offset(uint32_t slot) { return disk_page_bytes + slot * record_bytes; }
  uint64_t slot_offset(uint32_t slot) const {
    return divide_up(record_offset(table_slots), disk_page_bytes) * disk_page_bytes + slot * block_bytes;
  }
  uint64_t file_bytes() const { return slot_offset(slots); }
};

struct SegmentHeader {
  enum class Kind : uint8_t { usable, foreign, damaged };

  Kind kind = Kind::damaged;
  SegmentShape shape;  // if usable
};

SegmentHeaderBytes encode_segment_header(const BlockFormat& format, const SegmentShape& shape);
SegmentHeader decode_segment_header(const BlockFormat& format, const SegmentHeaderBytes& bytes);
// Nothing for a header that is damaged or of another version.
std::optional<BlockFormat> decode_segment_format(const SegmentHeaderBytes& bytes);

RecordBytes encode_record(const BlockFormat& format, const StoredBlock& block);
// Nothing for a record that is empty, damaged or of another format.
std::optional<StoredBlock> decode_record(const BlockFormat& format, const RecordBytes& bytes);

}  // namespace troupe
