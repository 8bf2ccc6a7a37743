#include "kv/store/disk_tier.hpp"

#include <algorithm>

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr auto pause_after_failure = std::chrono::seconds(5);

// Large enough that their headers cost little, and small enough that losing one does not empty the tier.
uint64_t segment_bytes(uint64_t budget, uint64_t block_bytes) {
  return std::max(std::min(budget / 16, GiB), 16 * (block_bytes + disk_page_bytes));
}

std::error_code remove_files(const std::vector<fs::path>& files) {
  std::error_code error;
  for (const fs::path& file : files) {
    if (fs::remove(file, error); error) break;
  }
  return error;
}

std::error_code clear_folder(StoreFolder& folder, std::optional<uint64_t> tenant) {
  if (!tenant) return folder.remove();
  std::error_code last;
  for (const auto& [number, file] : folder.segment_files()) {
    if (const auto error = erase_tenant(file, *tenant)) last = error;
  }
  return last;
}

}  // namespace

DiskTier::DiskTier(StoreFolder folder, const BlockFormat& format, const DiskOptions& options)
    : folder_(std::move(folder)),
      format_(format),
      budget_bytes_(options.budget_bytes),
      has_room_for_a_slot_(SegmentShape::within(budget_bytes_, format.block_bytes).slots > 0),
      queue_({options.access.direct && format.block_bytes % disk_page_bytes == 0, options.access.io_uring},
             options.wake) {}

void DiskTier::load(const std::function<bool(const StoredBlock&, DiskSlot)>& keep) {
  std::vector<fs::path> unwanted;
  for (const auto& [number, file] : folder_.segment_files()) {
    next_segment_ = number + 1;
    const SegmentContents contents = read_segment(file, format_, budget_bytes_ - own_bytes_);
    if (contents.header.kind == SegmentHeader::Kind::foreign) {
      foreign_bytes_ += foreign_[number] = contents.file_bytes;
    } else if (contents.header.shape.slots > 0) {
      adopt(number, contents, keep);
    } else {
      unwanted.push_back(file);
    }
    if (contents.header.kind == SegmentHeader::Kind::damaged || contents.was_cut || !contents.damaged_slots.empty()) {
      count(errors_.damaged_records, file, "damaged");
      errors_.damaged_records += std::max<size_t>(contents.damaged_slots.size(), 1) - 1;
    }
  }
  std::ranges::reverse(free_);
  std::ranges::copy(make_room(0), std::back_inserter(unwanted));
  for (const fs::path& file : unwanted) change_folder([file] { return remove_files({file}); });
}

void DiskTier::adopt(uint32_t number, const SegmentContents& contents,
                     const std::function<bool(const StoredBlock&, DiskSlot)>& keep) {
  const SegmentShape shape = segments_[number] = contents.header.shape;
  own_bytes_ += shape.file_bytes();
  if (contents.file_bytes != shape.file_bytes()) {
    change_segment(number, [this, shape](const fs::path& file) { return resize_segment(file, format_, shape); });
  }
  std::vector<bool> taken(shape.slots);
  for (const auto& [index, block] : contents.blocks) {
    taken[index] = keep(block, {number, index});
    if (!taken[index]) erase({number, index});
  }
  for (const uint32_t index : contents.damaged_slots) erase({number, index});
  for (uint32_t index = 0; index < shape.slots; ++index) {
    if (!taken[index]) free_.push_back({number, index});
  }
}

std::vector<fs::path> DiskTier::make_room(uint64_t bytes) {
  std::vector<fs::path> files;
  while (!foreign_.empty() && file_bytes() + bytes > budget_bytes_) {
    const auto oldest = foreign_.extract(foreign_.begin());
    foreign_bytes_ -= oldest.mapped();
    files.push_back(folder_.segment_file(oldest.key()));
  }
  return files;
}

std::optional<DiskSlot> DiskTier::take_slot() {
  // Segments are sparse, so on a full disk only a slot that was just evicted is sure to have space behind it.
  if (now_ < full_until_) return std::nullopt;
  if (free_.empty()) add_segment();
  if (free_.empty()) return std::nullopt;
  const DiskSlot slot = free_.back();
  free_.pop_back();
  return slot;
}

void DiskTier::give_back(DiskSlot slot) {
  if (has(slot)) free_.push_back(slot);
}

void DiskTier::add_segment() {
  const uint64_t bytes = std::min(segment_bytes(budget_bytes_, format_.block_bytes), budget_bytes_ - own_bytes_);
  const SegmentShape shape = SegmentShape::within(bytes, format_.block_bytes);
  if (shape.slots == 0) return;
  const uint32_t number = next_segment_++;
  change_segment(number, [this, shape, displaced = make_room(shape.file_bytes())](const fs::path& file) {
    if (const auto error = folder_.restore()) return error;
    if (const auto error = remove_files(displaced)) return error;
    return create_segment(file, format_, shape);
  });
  segments_[number] = shape;
  own_bytes_ += shape.file_bytes();
  for (uint32_t index = shape.slots; index > 0; --index) free_.push_back({number, index - 1});
}

void DiskTier::lose_segment(uint32_t number) {
  const auto segment = segments_.extract(number);
  if (!segment) return;
  lost_segment_ = true;
  std::erase_if(free_, [&](DiskSlot slot) { return slot.segment == number; });
  records_.erase(records_.lower_bound({number, 0}), records_.lower_bound({number + 1, 0}));
  unsynced_.erase(number);
  const uint64_t bytes = segment.mapped().file_bytes();
  own_bytes_ -= bytes;
  const fs::path file = folder_.segment_file(number);
  queue_.chore([file] { return remove_files({file}); },
               [this, number, bytes](std::error_code error) {
                 if (error) foreign_bytes_ += foreign_[number] = bytes;
               });
}

void DiskTier::write(DiskSlot slot, std::span<std::byte> bytes, Done done) {
  const fs::path file = folder_.segment_file(slot.segment);
  queue_.transfer({file, segments_.at(slot.segment).slot_offset(slot.index), bytes, true},
                  [this, slot, file, was_full = now_ < full_until_, done = std::move(done)](std::error_code error) {
                    if (error && has(slot)) write_failed(file, error);
                    // Where even overwriting takes space, going on would evict every block for nothing.
                    if (error && was_full) resting_until_ = now_ + pause_after_failure;
                    if (error == std::errc::no_such_file_or_directory) lose_segment(slot.segment);
                    done(!error);
                  });
}

void DiskTier::read(DiskSlot slot, std::span<std::byte> bytes, uint64_t checksum, Done done) {
  const fs::path file = folder_.segment_file(slot.segment);
  queue_.transfer({file, segments_.at(slot.segment).slot_offset(slot.index), bytes, false, checksum},
                  [this, slot, file, done = std::move(done)](std::error_code error) {
                    if (error == DiskQueue::damaged) {
                      count(errors_.damaged_records, file, "damaged");
                    } else if (error) {
                      count(errors_.reads, file, error.message());
                    }
                    if (error == std::errc::no_such_file_or_directory) lose_segment(slot.segment);
                    done(!error);
                  });
}

void DiskTier::describe(DiskSlot slot, const StoredBlock& block) {
  if (has(slot)) records_[slot] = encode_record(format_, block);
}

void DiskTier::erase(DiskSlot slot) {
  if (has(slot)) records_[slot] = {};
}

bool DiskTier::poll(WallTime now) {
  now_ = now;
  queue_.poll();
  return std::exchange(lost_segment_, false);
}

void DiskTier::submit() {
  std::map<uint32_t, SlotRecords> by_segment;
  for (const auto& [slot, bytes] : std::exchange(records_, {}))
    by_segment[slot.segment].emplace_back(slot.index, bytes);
  for (auto& [number, records] : by_segment) {
    unsynced_.insert(number);
    change_segment(number, [all = std::move(records)](const fs::path& file) { return write_records(file, all); });
  }
}

void DiskTier::sync() {
  submit();
  if (unsynced_.empty()) return;
  for (const uint32_t number : std::exchange(unsynced_, {})) change_segment(number, sync_path);
  change_folder([this] { return sync_path(folder_.path()); });
}

void DiskTier::clear_unindexed(std::optional<uint64_t> tenant) {
  if (!tenant) change_folder([files = make_room(budget_bytes_ + 1)] { return remove_files(files); });
  for (const auto& [number, bytes] : foreign_) {
    change_folder([file = folder_.segment_file(number), tenant = *tenant] { return erase_tenant(file, tenant); });
  }
  change_folder([this, tenant] {
    std::error_code last;
    for (StoreFolder& neighbour : folder_.unused_neighbours()) {
      if (const auto error = clear_folder(neighbour, tenant)) last = error;
    }
    return last;
  });
}

void DiskTier::retire() {
  has_room_for_a_slot_ = false;
  while (!segments_.empty()) lose_segment(segments_.begin()->first);
  make_room(budget_bytes_ + 1);
  change_folder([this] { return folder_.remove(); });
}

// A segment whose table cannot be changed might bring back a block that was cleared, so it goes.
void DiskTier::change_segment(uint32_t number, std::function<std::error_code(const fs::path&)> change) {
  const fs::path file = folder_.segment_file(number);
  queue_.chore([file, change = std::move(change)] { return change(file); },
               [this, number, file](std::error_code error) {
                 if (!error || !segments_.contains(number)) return;
                 write_failed(file, error);
                 lose_segment(number);
               });
}

void DiskTier::change_folder(std::function<std::error_code()> change) {
  queue_.chore(std::move(change), [this](std::error_code error) {
    if (error) count(errors_.writes, folder_.path(), error.message());
  });
}

void DiskTier::write_failed(const fs::path& path, std::error_code error) {
  count(errors_.writes, path, error.message());
  if (error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG) {
    full_until_ = now_ + pause_after_failure;
  } else if (error.value() != ENOENT) {
    resting_until_ = now_ + pause_after_failure;
  }
}

void DiskTier::count(uint64_t& counter, const fs::path& path, const std::string& reason) {
  ++counter;
  errors_.last = path.string() + ": " + reason;
}

}  // namespace troupe
