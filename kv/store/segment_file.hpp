#pragma once

#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "kv/store/segment_format.hpp"

// Blocking operations on a segment's header and table. Each opens the file anew, and so notices if it has gone.
namespace troupe {

struct SegmentContents {
  SegmentHeader header;  // its shape is cut to the limit
  uint64_t file_bytes = 0;
  bool was_cut = false;  // by someone else
  std::vector<std::pair<uint32_t, StoredBlock>> blocks;
  std::vector<uint32_t> damaged_slots;
};

// Leaves out the slots beyond `byte_limit`. A file that cannot be read is a damaged one.
SegmentContents read_segment(const std::filesystem::path& file, const BlockFormat& format, uint64_t byte_limit);

std::error_code create_segment(const std::filesystem::path& file, const BlockFormat& format, const SegmentShape& shape);
std::error_code resize_segment(const std::filesystem::path& file, const BlockFormat& format, const SegmentShape& shape);

// In rising order of slot.
using SlotRecords = std::vector<std::pair<uint32_t, RecordBytes>>;
std::error_code write_records(const std::filesystem::path& file, const SlotRecords& records);

// Of any model's segment, for good. One that cannot be read or changed may hold that tenant's blocks, so it goes.
std::error_code erase_tenant(const std::filesystem::path& file, uint64_t tenant);

// Of a file or a folder.
std::error_code sync_path(const std::filesystem::path& path);

}  // namespace troupe
