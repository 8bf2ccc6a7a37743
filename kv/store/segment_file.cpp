#include "kv/store/segment_file.hpp"

#include <sys/stat.h>

#include "kv/store/descriptor.hpp"

namespace troupe {
namespace {

std::error_code write_at(const Descriptor& file, uint64_t offset, std::span<const std::byte> bytes) {
  if (!file) return file.error();
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file.number(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) return last_system_error();
    offset += written;
    bytes = bytes.subspan(written);
  }
  return {};
}

std::error_code set_shape(const Descriptor& file, const BlockFormat& format, const SegmentShape& shape) {
  if (const auto error = write_at(file, 0, encode_segment_header(format, shape))) return error;
  return ftruncate(file.number(), static_cast<off_t>(shape.file_bytes())) == 0 ? std::error_code()
                                                                               : last_system_error();
}

bool erase_records(const std::filesystem::path& file, uint64_t tenant) {
  const Descriptor in(file, O_RDONLY | O_NONBLOCK);
  SegmentHeaderBytes start{};
  if (!in || pread(in.number(), start.data(), start.size(), 0) < 0) return false;
  const auto format = decode_segment_format(start);
  if (!format) return false;
  const SegmentContents contents = read_segment(file, *format, UINT64_MAX);
  if (contents.header.kind != SegmentHeader::Kind::usable) return false;
  SlotRecords records;
  for (const auto& [slot, block] : contents.blocks) {
    if (block.record.tenant == tenant) records.emplace_back(slot, RecordBytes{});
  }
  return records.empty() || (!write_records(file, records) && !sync_path(file));
}

}  // namespace

SegmentContents read_segment(const std::filesystem::path& file, const BlockFormat& format, uint64_t byte_limit) {
  // Without O_NONBLOCK, a pipe under a segment's name would hang the store.
  const Descriptor in(file, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (!in || fstat(in.number(), &status) != 0) return {};
  // Reading ahead would only fill the page cache with blocks.
  posix_fadvise(in.number(), 0, 0, POSIX_FADV_RANDOM);
  SegmentHeaderBytes start{};
  if (pread(in.number(), start.data(), start.size(), 0) < 0) return {};
  SegmentContents contents{decode_segment_header(format, start), static_cast<uint64_t>(status.st_size)};
  if (contents.header.kind != SegmentHeader::Kind::usable) return contents;

  SegmentShape& shape = contents.header.shape;
  contents.was_cut = contents.file_bytes < shape.file_bytes();
  shape = shape.cut_to(byte_limit);
  std::vector<RecordBytes> table(shape.slots);
  if (pread(in.number(), table.data(), table.size() * record_bytes, SegmentShape::record_offset(0)) < 0) return {};
  const uint32_t whole_slots = shape.cut_to(contents.file_bytes).slots;
  for (uint32_t slot = 0; slot < shape.slots; ++slot) {
    if (table[slot] == RecordBytes{}) continue;
    if (const auto block = decode_record(format, table[slot]); block && slot < whole_slots) {
      contents.blocks.emplace_back(slot, *block);
    } else {
      contents.damaged_slots.push_back(slot);
    }
  }
  return contents;
}

std::error_code create_segment(const std::filesystem::path& file, const BlockFormat& format,
                               const SegmentShape& shape) {
  const Descriptor out(file, O_RDWR | O_CREAT | O_EXCL);
  // The table takes its space now, so that records can still be erased on a full disk.
  if (const auto error = write_at(out, 0, std::vector<std::byte>(shape.slot_offset(0)))) return error;
  return set_shape(out, format, shape);
}

std::error_code resize_segment(const std::filesystem::path& file, const BlockFormat& format,
                               const SegmentShape& shape) {
  return set_shape(Descriptor(file, O_RDWR), format, shape);
}

std::error_code write_records(const std::filesystem::path& file, const SlotRecords& records) {
  const Descriptor out(file, O_RDWR);
  for (size_t next = 0; next < records.size();) {
    const uint32_t first = records[next].first;
    std::vector<RecordBytes> run;
    while (next < records.size() && records[next].first == first + run.size()) run.push_back(records[next++].second);
    if (const auto error = write_at(out, SegmentShape::record_offset(first), std::as_bytes(std::span(run)))) {
      return error;
    }
  }
  return {};
}

std::error_code erase_tenant(const std::filesystem::path& file, uint64_t tenant) {
  if (erase_records(file, tenant)) return {};
  std::error_code error;
  std::filesystem::remove(file, error);
  return error;
}

std::error_code sync_path(const std::filesystem::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  if (!file) return file.error();
  return fsync(file.number()) == 0 ? std::error_code() : last_system_error();
}

}  // namespace troupe
