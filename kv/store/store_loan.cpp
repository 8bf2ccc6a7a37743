#include "kv/store/store_loan.hpp"

#include <algorithm>

#include "kv/prefix_match.hpp"

namespace troupe {

int32_t StoreLoan::match(int32_t from, int32_t most) const {
  const auto rest = std::span(keys_).subspan(from);
  const auto is_held = [&](const BlockName& name) { return store_.find(name) != nullptr; };
  return match_prefix(layout_, rest.first(std::min<size_t>(most, rest.size())), is_held, first_block_ + from);
}

int32_t StoreLoan::next_part(int32_t from) const {
  const auto groups = static_cast<int32_t>(layout_.groups.size());
  const int32_t longest = std::min(static_cast<int32_t>(keys_.size()) - from, store_.counts().slots.total);
  // Where blocks behind a window are missing, the first place at which a sequence can go on may lie further off.
  for (int32_t most = std::max(1, store_.part_blocks() / groups);; most *= 2) {
    if (const int32_t blocks = match(from, most); blocks > 0 || most >= longest) return blocks;
  }
}

int32_t StoreLoan::pin(int32_t from, int32_t blocks, std::vector<Pin>& pins) {
  const int32_t end_tokens = (first_block_ + from + blocks) * block_tokens;
  for (int32_t index = from; index < from + blocks; ++index) {
    for (int32_t group = 0; group < std::ssize(layout_.groups); ++group) {
      if (first_block_ + index < layout_.groups[group].first_needed_block(end_tokens)) continue;
      // Or room for its first blocks might be made by evicting its last.
      store_.touch(pins.emplace_back(Pin{index, {keys_[index], group}}).name.hint());
    }
  }
  for (Pin& pin : pins) {
    if (store_.find(pin.name) != nullptr) pin.slot = store_.fetch(pin.name);
    if (!pin.slot) return pin.index - from;
  }
  return blocks;
}

bool StoreLoan::any_is(BlockStore::Fetch state) const {
  return std::ranges::any_of(pins_, [&](const Pin& pin) { return store_.state(pin.name, pin.slot) == state; });
}

StoreLoan::Stage StoreLoan::advance() {
  if (blocks_ == 0 || any_is(BlockStore::Fetch::lost)) {
    blocks_ = next_part(0);
    const bool is_miss = blocks_ == 0;
    while (blocks_ > 0) {
      std::vector<Pin> pins;
      const int32_t reached = pin(0, blocks_, pins);
      pins_ = std::move(pins);
      if (reached == blocks_) break;
      blocks_ = match(0, reached);
    }
    if (blocks_ == 0) pins_.clear();
    if (blocks_ == 0 && !is_miss) return Stage::needs_slots;
  }
  return any_is(BlockStore::Fetch::reading) ? Stage::reading : Stage::ready;
}

StoreLoan::Offer StoreLoan::offer() {
  if (any_is(BlockStore::Fetch::reading) || any_is(BlockStore::Fetch::lost)) {
    blocks_ = 0;
    pins_.clear();
  }
  Offer offer{.kv = {.tokens = (first_block_ + blocks_) * block_tokens, .first_block = first_block_},
              .missed_blocks = blocks_ == 0 ? static_cast<int32_t>(keys_.size()) : 0};
  offer.kv.tables.assign(layout_.groups.size(), std::vector<BlockId>(blocks_, no_block));
  offer.kv.checksums.assign(layout_.groups.size(), std::vector<uint64_t>(blocks_));
  int32_t last_from_disk = -1;
  for (const Pin& pin : pins_) {
    offer.kv.tables[pin.name.group][pin.index] = pin.slot.id();
    offer.kv.checksums[pin.name.group][pin.index] = store_.find(pin.name)->checksum;
    if (store_.hit(pin.name) && std::exchange(last_from_disk, pin.index) != pin.index)
      offer.disk_tokens += block_tokens;
  }
  return offer;
}

void StoreLoan::read_ahead() {
  std::vector<Pin> pins;
  if (blocks_ > 0 && !std::exchange(has_read_ahead_, true)) pin(blocks_, next_part(blocks_), pins);
}

}  // namespace troupe
