#include "actors/store/hand_over.hpp"

#include <algorithm>

namespace troupe {
namespace {

constexpr Duration longest_wait_for_heirs = std::chrono::seconds(10);

}  // namespace

HandOver::HandOver(Actor& owner, Dialer& dialer, BlockStore& store, std::string actor_id, PoolAddress pool)
    : owner_(owner),
      store_(store),
      actor_id_(std::move(actor_id)),
      depositor_(owner, dialer,
                 {.actor_id = actor_id_,
                  .pool = std::move(pool),
                  .batch_blocks = store.part_blocks(),
                  .pin =
                      [this](std::span<const BlockRecord> blocks, std::function<void(Depositor::Pinned)> take) {
                        batches_.push_back({{blocks.begin(), blocks.end()}, std::move(take)});
                      },
                  .all_blocks = [this] { return store_.records(); }}) {}

void HandOver::set_heirs(capnp::List<msg::Member>::Reader stores) {
  has_heirs_ = false;
  for (const auto store : stores) has_heirs_ = has_heirs_ || store.getId() != actor_id_;
  depositor_.set_stores(stores);
}

HandOver::Outcome HandOver::advance() {
  do {
    depositor_.advance();
  } while (batches_.remove_if([this](Batch& batch) { return gather(batch); }) > 0);

  const bool waiting = !depositor_.reaches_every_store();
  if (std::exchange(waiting_for_heirs_, waiting) != waiting) {
    gave_up_ = false;
    ++waits_;
    if (waiting) owner_.after(longest_wait_for_heirs, [this, wait = waits_] { gave_up_ = gave_up_ || wait == waits_; });
  }
  if (depositor_.backlog() > 0 || (waiting && !gave_up_)) return Outcome::under_way;
  return has_heirs_ && !waiting && !depositor_.left_a_store_short() ? Outcome::whole : Outcome::partial;
}

bool HandOver::gather(Batch& batch) {
  while (batch.slots.size() < batch.blocks.size()) {
    const BlockName& name = batch.blocks[batch.slots.size()].name;
    const bool held = store_.find(name) != nullptr;
    SlotLease slot = held ? store_.fetch(name) : SlotLease();
    if (held && !slot) return false;
    batch.slots.push_back(std::move(slot));
  }
  Depositor::Pinned pinned;
  for (size_t i = 0; i < batch.blocks.size(); ++i) {
    if (!batch.slots[i]) continue;
    const BlockStore::Fetch state = store_.state(batch.blocks[i].name, batch.slots[i]);
    if (state == BlockStore::Fetch::reading) return false;
    if (state == BlockStore::Fetch::ready) pinned.blocks.emplace_back(batch.blocks[i], batch.slots[i].id());
  }
  pinned.lease = std::make_shared<std::vector<SlotLease>>(std::move(batch.slots));
  batch.take(std::move(pinned));
  return true;
}

}  // namespace troupe
