// Blocks out of a store, as loans, and into it, as deposits. Loans get slots first, since a request waits for them.

#include <spdlog/spdlog.h>

#include "actors/process/logs.hpp"
#include "actors/store/store_actor.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

constexpr size_t most_waiting = 4096;
// So that counts of tokens fit their type.
constexpr int32_t last_first_block = 1 << 24;

BlockName name_of(msg::Deposit::Block::Reader block) {
  return {wire::to_digest(block.getKey()), block.getGroup()};
}

}  // namespace

void StoreActor::lend(uint64_t id, msg::Lend::Reader wanted) {
  const int32_t first_block = std::clamp(wanted.getFirstBlock(), 0, last_first_block);
  const auto [entry, is_new] = lendings_.emplace(
      id, Lending{sender(), StoreLoan(*store_, parts_.layout, first_block, wire::to_keys(wanted.getKeys()))});
  if (!is_new) return;
  log_request(RequestNews::step, wanted.getRequestId(),
              concat("was asked for ", wanted.getKeys().size() / sizeof(Digest), " blocks"));
  watch(sender());
  if (unanswered_lendings_.size() >= most_waiting) return offer(id, entry->second);
  unanswered_lendings_.push_back(id);
  after(parts_.longest_wait, [this, id] {
    if (const auto lending = lendings_.find(id); lending != lendings_.end()) lending->second.overdue = true;
  });
}

void StoreActor::serve_lendings() {
  bool short_of_slots = false;
  std::vector<StoreLoan*> served;
  for (const uint64_t id : std::exchange(unanswered_lendings_, {})) {
    const auto entry = lendings_.find(id);
    if (entry == lendings_.end()) continue;
    Lending& lending = entry->second;
    served.push_back(&lending.loan);
    const auto stage = short_of_slots && lending.starved ? StoreLoan::Stage::needs_slots : lending.loan.advance();
    lending.starved = stage == StoreLoan::Stage::needs_slots;
    short_of_slots = short_of_slots || lending.starved;
    if (stage == StoreLoan::Stage::ready || lending.overdue) {
      offer(id, lending);
    } else {
      unanswered_lendings_.push_back(id);
    }
  }
  if (short_of_slots) return;
  for (StoreLoan* loan : served) loan->read_ahead();
}

void StoreActor::offer(uint64_t id, Lending& lending) {
  const StoreLoan::Offer loan = lending.loan.offer();
  totals_.missed_blocks += loan.missed_blocks;
  reply<msg::ToRequest>(lending.requester, id, [&](msg::ToRequest::Builder message) {
    auto out = message.initOffered();
    wire::write(out, loan.kv);
    out.setDiskTokens(loan.disk_tokens);
    out.setActor(actor_id());
    out.setPoolIncarnation(parts_.transport->address().incarnation);
    out.setPoolAddress(wire::data(parts_.transport->address().bytes));
  });
  after(parts_.lease, [this, id] { lendings_.erase(id); });
}

void StoreActor::queue_deposit(uint64_t id, msg::Deposit::Reader offered) {
  if (assignment().getDraining() || waiting_deposits_.size() >= most_waiting || deposits_.contains(id)) {
    std::vector<BlockHint> all;
    for (const auto block : offered.getBlocks()) all.push_back(name_of(block).hint());
    return answer_deposit(sender(), id, all);
  }
  Deposit deposit{sender(), {offered.getPoolIncarnation(), wire::to_string(offered.getPoolAddress())}};
  for (const auto block : offered.getBlocks()) {
    const BlockName name = name_of(block);
    if (block.getSlot() < 0) continue;
    deposit.blocks.push_back({{name, block.getParent(), block.getAnchor(), block.getTenant()}, block.getSlot()});
    // Now, so that room for the new blocks is not made by evicting the ones that they follow.
    store_->touch(block.getParent());
    store_->touch(name.hint());
  }
  pool_names_[deposit.pool.incarnation] = offered.getActor();
  deposits_[id] = std::move(deposit);
  waiting_deposits_.push_back(id);
  watch(sender());
  after(parts_.longest_wait, [this, id] {
    if (const auto late = deposits_.find(id); late != deposits_.end()) late->second.overdue = true;
  });
}

void StoreActor::serve_deposits() {
  for (; !waiting_deposits_.empty(); waiting_deposits_.pop_front()) {
    const auto entry = deposits_.find(waiting_deposits_.front());
    if (entry == deposits_.end()) continue;
    auto& [id, deposit] = *entry;
    if (!find_slots(deposit) && !deposit.overdue) return;
    for (const Incoming& block : deposit.blocks) {
      if (!block.slot && wants(block)) deposit.lacking.push_back(block.record.name.hint());
    }
    std::erase_if(deposit.blocks, [](const Incoming& block) { return !block.slot; });
    pull(id, deposit);
  }
}

bool StoreActor::find_slots(Deposit& deposit) {
  int32_t taken = 0;
  for (Incoming& block : deposit.blocks) {
    if (!block.slot && !wants(block)) continue;
    if (!block.slot) block.slot = store_->allocate();
    // With nothing else pinned, waiting would free no slot.
    if (!block.slot) return taken >= store_->part_blocks() || store_->counts().slots.pinned == taken;
    ++taken;
  }
  return true;
}

void StoreActor::answer_deposit(const caf::actor& sender, uint64_t id, const std::vector<BlockHint>& lacking) {
  reply<msg::ToWorker>(sender, id, [&](auto out) { out.setDeposited(wire::array(lacking)); });
}

void StoreActor::pull(uint64_t id, Deposit& deposit) {
  deposit.stage = Deposit::Stage::pulling;
  if (deposit.blocks.empty()) return end_pull(id, std::vector<uint64_t>());
  const uint64_t bytes = parts_.layout.block_bytes();
  std::vector<ByteCopy> copies;
  copies.reserve(deposit.blocks.size());
  for (const Incoming& block : deposit.blocks) {
    copies.push_back({block.source * bytes, block.slot.id() * bytes, bytes, true});
  }
  parts_.transport->pull(deposit.pool, std::move(copies), parts_.pull_timeout,
                         [this, self = handle(), id](const Result<std::vector<uint64_t>>& checksums) {
                           post(self, [this, id, checksums] { end_pull(id, checksums); });
                         });
}

void StoreActor::end_pull(uint64_t id, const Result<std::vector<uint64_t>>& checksums) {
  Deposit& deposit = deposits_.at(id);
  if (!checksums) {
    ++totals_.failed_pulls;
    spdlog::warn("a deposit could not be pulled: {}", checksums.error().message);
    for (const Incoming& block : deposit.blocks) deposit.lacking.push_back(block.record.name.hint());
  }
  if (deposit.sender) answer_deposit(deposit.sender, id, deposit.lacking);
  if (!checksums || !deposit.sender || deposit.blocks.empty()) return void(deposits_.erase(id));
  for (size_t i = 0; i < deposit.blocks.size(); ++i) deposit.blocks[i].checksum = (*checksums)[i];
  deposit.stage = Deposit::Stage::pulled;
  after(parts_.lease, [this, id] { confirm(id, false); });
}

void StoreActor::confirm(uint64_t id, bool lease_held) {
  const auto entry = deposits_.find(id);
  if (entry == deposits_.end() || entry->second.stage != Deposit::Stage::pulled) return;
  for (Incoming& block : entry->second.blocks) {
    if (!lease_held || block.cleared) continue;
    store_->insert(std::move(block.slot), block.record, block.checksum);
    hand_over_->depositor().add({&block.record, 1});
    ++totals_.received_blocks;
  }
  deposits_.erase(entry);
}

}  // namespace troupe
