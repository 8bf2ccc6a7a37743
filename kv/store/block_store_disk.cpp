// How a store's blocks go to the disk tier and come back.

#include "kv/store/block_store.hpp"

namespace troupe {
namespace {

// Well under the queue's depth, so that a read never waits behind many writes.
constexpr size_t writes_in_flight = 4;
constexpr auto time_between_saves = std::chrono::seconds(10);
constexpr uint64_t probe_bytes = 16 * MiB;

}  // namespace

void BlockStore::load() {
  disk_->load([&](const StoredBlock& block, DiskSlot slot) {
    const auto [place, is_new] = entries_.try_emplace(block.record.name.hint());
    if (!is_new) return false;
    Entry& entry = place->second;
    entry.block = block;
    // The calendar may have been set back.
    entry.block.used = std::min(block.used, now_);
    place_on_disk(entry, slot);
    return true;
  });
  // Only now, or each block would be a leaf for a moment.
  for (const auto& [block, entry] : entries_) disk_order_.set_pinned(block, false);
  last_stamp_ = now_;
  wait_for_disk();

  // Routers weigh reading against computing, so they need the disk's rate before the first request.
  std::vector<SlotLease> scratch;
  for (const auto& [block, entry] : entries_) {
    if (scratch.size() * options_.format.block_bytes >= probe_bytes) break;
    if (!scratch.emplace_back(memory_.allocate())) break;
    disk_->read(*entry.disk_slot, memory_.bytes(scratch.back().id()), entry.block.checksum,
                [this, hint = block](bool intact) {
                  if (Entry* damaged = intact ? nullptr : entry_of(hint)) drop(*damaged);
                });
  }
  wait_for_disk();
  changed_.clear();
}

void BlockStore::advance(WallTime now) {
  now_ = now;
  if (disk_ && disk_->poll(now)) {
    drop_if([&](const Entry& entry) { return entry.disk_slot && !disk_->has(*entry.disk_slot); },
            &BlockStore::leave_disk);
  }
  expire();
  if (!disk_) return;
  start_writes();
  if (std::chrono::abs(now_ - times_saved_) >= time_between_saves) save_times();
  disk_->submit();
}

void BlockStore::wait_for_disk() {
  for (advance(now_); disk_ && !disk_->idle(); advance(now_)) disk_->wait();
}

void BlockStore::place_on_disk(Entry& entry, DiskSlot slot) {
  entry.disk_slot = slot;
  disk_order_.add(entry.hint(), entry.block.record.parent, entry.block.used);
  ++counts_.disk.blocks;
}

void BlockStore::leave_disk(Entry& entry) {
  if (!entry.reading && !entry.writing) disk_->give_back(*entry.disk_slot);
  detach_from_disk(entry);
}

void BlockStore::detach_from_disk(Entry& entry) {
  disk_->erase(*std::exchange(entry.disk_slot, std::nullopt));
  entry.writing = false;
  disk_order_.remove(entry.hint());
  unsaved_times_.erase(entry.hint());
  --counts_.disk.blocks;
  if (entry.reading) return leave_memory(entry);
  if (entry.slot != no_block) return;
  changed_.insert(entry.hint());
  entries_.erase(entry.hint());
}

void BlockStore::queue_write(const Entry& entry) {
  if (disk_ && unwritten_slots_.insert(entry.slot).second)
    unwritten_.push_back({entry.hint(), memory_.lease(entry.slot)});
}

void BlockStore::start_writes() {
  while (!unwritten_.empty() && writes_ < writes_in_flight) {
    const BlockHint block = unwritten_.front().block;
    Entry* entry = entry_of(block);
    const bool wanted = entry != nullptr && entry->slot == unwritten_.front().slot.id() && disk_->takes_writes();
    const std::optional<DiskSlot> slot = wanted ? slot_for_write(entry->block.record.parent) : std::nullopt;
    // A transfer that ends may unpin a leaf.
    if (wanted && !slot && writes_ + reads_ > 0) return;
    const auto lease = std::make_shared<SlotLease>(std::move(unwritten_.front().slot));
    unwritten_.pop_front();
    unwritten_slots_.erase(lease->id());
    if (!slot) continue;

    place_on_disk(*entry, *slot);
    entry->writing = true;
    ++writes_;
    disk_->write(*slot, memory_.bytes(lease->id()), [this, block, slot, lease](bool written) {
      --writes_;
      Entry* owner = after_transfer(block, *slot);
      if (owner == nullptr) return;
      // The record follows the bytes, so that a block cleared meanwhile never has one.
      written ? disk_->describe(*slot, owner->block) : leave_disk(*owner);
    });
  }
}

std::optional<DiskSlot> BlockStore::slot_for_write(BlockHint parent) {
  if (const auto slot = disk_->take_slot()) return slot;
  for (const auto& [used, block] : disk_order_.leaves()) {
    if (block == parent) continue;
    Entry& victim = entries_.at(block);
    const DiskSlot slot = *victim.disk_slot;
    detach_from_disk(victim);
    ++counts_.disk.evictions;
    return slot;
  }
  return std::nullopt;
}

void BlockStore::start_read(Entry& entry) {
  entry.reading = true;
  ++reads_;
  disk_order_.set_pinned(entry.hint(), true);
  const auto lease = std::make_shared<SlotLease>(memory_.lease(entry.slot));
  disk_->read(*entry.disk_slot, memory_.bytes(entry.slot), entry.block.checksum,
              [this, block = entry.hint(), slot = *entry.disk_slot, lease](bool intact) {
                --reads_;
                Entry* owner = after_transfer(block, slot);
                if (owner == nullptr) return;
                owner->unhit_since_read = true;
                changed_.insert(block);
                if (!intact) drop(*owner);
              });
}

BlockStore::Entry* BlockStore::after_transfer(BlockHint block, DiskSlot slot) {
  Entry* entry = entry_of(block);
  if (entry == nullptr || entry->disk_slot != slot) {
    disk_->give_back(slot);
    return nullptr;
  }
  entry->reading = entry->writing = false;
  disk_order_.set_pinned(block, false);
  return entry;
}

void BlockStore::save_times() {
  times_saved_ = now_;
  for (const BlockHint block : std::exchange(unsaved_times_, {})) {
    const Entry& entry = entries_.at(block);
    if (entry.on_disk()) disk_->describe(*entry.disk_slot, entry.block);
  }
}

bool BlockStore::flush() {
  if (!disk_) return true;
  if (!unwritten_.empty() || writes_ > 0) return false;
  save_times();
  disk_->sync();
  return disk_->idle();
}

void BlockStore::retire() {
  drop_if([](const Entry&) { return true; }, &BlockStore::drop);
  if (disk_) disk_->retire();
}

}  // namespace troupe
