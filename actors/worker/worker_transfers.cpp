// KV into and out of a worker's pool. None of it waits for a step, and no running sequence waits for it.

#include "actors/process/logs.hpp"
#include "actors/wire.hpp"
#include "actors/worker/worker_actor.hpp"

namespace troupe {
namespace {

constexpr uint64_t deposit_batch_bytes = 16 * MiB;
constexpr int32_t most_blocks_a_deposit = 256;
// A batch pins at most this part of the pool, so that deposits never keep a sequence from its blocks for long.
constexpr int32_t deposit_batches_a_pool = 8;

// Leaves out what the receiver has, and the blocks that await later tokens.
void trim(KvOffer& kv, int32_t first_block) {
  const int32_t end = divide_up(kv.tokens, block_tokens);
  const int32_t first = std::clamp(first_block, kv.first_block, std::max(kv.first_block, end));
  for (std::vector<BlockId>& table : kv.tables) {
    table.resize(std::max(first, end) - kv.first_block);
    table.erase(table.begin(), table.begin() + (first - kv.first_block));
  }
  kv.first_block = first;
}

}  // namespace

void WorkerActor::pull(SequenceId id, msg::Offer::Reader offer) {
  const auto copies = scheduler_.begin_pull(id, wire::read(offer));
  if (!copies) return end_pull(id, sender(), internal_error("the offer does not fit the sequence"));
  // All of an early chunk may lie behind a sliding window.
  if (copies->empty()) return end_pull(id, sender(), {});

  const PoolAddress source{offer.getPoolIncarnation(), wire::to_string(offer.getPoolAddress())};
  pool_names_[source.incarnation] = offer.getActor();
  const uint64_t bytes = copies->size() * parts_.scheduler.layout.block_bytes();
  const std::string holder = offer.getActor();
  gate_.fetch(source, *copies,
              [this, owner = sender(), id, bytes, holder, begun = Clock::now()](const Status& outcome) {
                if (outcome) {
                  count_pull(bytes, to_seconds(Clock::now() - begun));
                  log_step(id, concat("pulled ", format_size(bytes), " of KV from ", holder));
                }
                end_pull(id, owner, outcome);
              });
}

void WorkerActor::count_pull(uint64_t bytes, double seconds) {
  parts_.meter.add_fetch(static_cast<double>(bytes), seconds);
  ++totals_.pulls;
  totals_.pulled_bytes += bytes;
  totals_.pull_seconds += seconds;
}

void WorkerActor::end_pull(SequenceId id, const caf::actor& owner, const Status& outcome) {
  scheduler_.end_pull(id);
  // The blocks of a sequence that was dropped meanwhile are free only now.
  load_changed_ = load_changed_ || !owners_.contains(id);
  if (!outcome && owners_.contains(id)) {
    ++totals_.failed_pulls;
    log_request(RequestNews::trouble, owners_.at(id).request_id,
                "a KV transfer failed, so its tokens will be computed here: " + outcome.error().message);
  }
  reply(owner, id, [&](auto out) { out.setPulled(static_cast<bool>(outcome)); });
}

void WorkerActor::lend(SequenceId id, msg::Lend::Reader wanted) {
  if (!sender()) return;
  Loan& loan = loans_[id];
  loan = lend_cached(scheduler_.pool(), parts_.scheduler.layout, std::max(0, wanted.getFirstBlock()),
                     wire::to_keys(wanted.getKeys()));
  totals_.lent_blocks += loan.leases.size();
  own(id, sender(), wanted.getRequestId());
  log_step(id, concat("lent ", loan.leases.size(), " blocks"));
  offer(id, loan.offer);
}

// A prefill's offers repeat one another, so only new blocks are shown, and an offer may be skipped for a later one.
void WorkerActor::offer(SequenceId id, KvOffer kv) {
  Owner& owner = owners_.at(id);
  trim(kv, owner.first_offered_block);
  if (gate_.shows_in_place()) return send_offer(id, kv);
  if (std::exchange(owner.showing, true)) {
    owner.next_offer = std::move(kv);
    return;
  }
  std::vector<KvGate::Block> blocks;
  std::vector<std::pair<int32_t, int32_t>> places;
  for (int32_t group = 0; group < std::ssize(kv.tables); ++group) {
    for (int32_t i = 0; i < std::ssize(kv.tables[group]); ++i) {
      const std::pair place(group, kv.first_block + i);
      if (kv.tables[group][i] == no_block) {
        owner.shown.erase(place);
      } else if (!owner.shown.contains(place)) {
        blocks.push_back({kv.tables[group][i], group});
        places.push_back(place);
      }
    }
  }
  gate_.show(blocks, [this, id, kv, places](const std::vector<KvGate::Shown>& shown) mutable {
    if (!owners_.contains(id)) return;
    Owner& still = owners_.at(id);
    for (size_t i = 0; i < shown.size(); ++i) still.shown[places[i]] = shown[i];
    // A block that could not be shown makes the pull fail, and be counted.
    for (auto& table : kv.tables) std::ranges::fill(table, no_block);
    for (const auto& [place, block] : still.shown) kv.tables[place.first][place.second - kv.first_block] = block.slot;
    send_offer(id, kv);
    still.showing = false;
    if (auto next = std::exchange(still.next_offer, std::nullopt)) offer(id, std::move(*next));
  });
}

void WorkerActor::send_offer(SequenceId id, const KvOffer& kv) {
  reply(owners_.at(id).actor, id, [&](auto message) {
    auto out = message.initOffered();
    wire::write(out, kv);
    out.setPoolIncarnation(parts_.transport->address().incarnation);
    out.setPoolAddress(wire::data(parts_.transport->address().bytes));
    out.setActor(actor_id());
  });
  // Until its last offer a prefill is still at work, and needs no deadline.
  if (kv.more) return;
  after(parts_.lease, [this, id] {
    totals_.expired_leases += owners_.count(id);
    drop(id);
  });
}

// Or a waiting prompt would evict a finished sequence's last blocks in the moment that they were made.
void WorkerActor::spare_fresh_blocks() {
  BlockPool& pool = scheduler_.pool();
  const std::vector<BlockRecord> fresh = pool.take_fresh();
  depositor_.add(fresh);
  if (depositor_.backlog() == 0) return spared_.clear();
  if (fresh.empty()) return;
  std::vector<BlockLease>& leases = spared_[++sparings_];
  for (const BlockRecord& block : fresh) {
    if (pool.holds(block.name)) leases.push_back(pool.borrow(block.name));
  }
  after(parts_.longest_sparing, [this, sparing = sparings_] { spared_.erase(sparing); });
}

Depositor::Source WorkerActor::deposit_source() {
  const auto by_size = static_cast<int32_t>(deposit_batch_bytes / parts_.scheduler.layout.block_bytes());
  const auto pin = [this](std::span<const BlockRecord> records, const std::function<void(Depositor::Pinned)>& take) {
    const auto leases = std::make_shared<std::vector<BlockLease>>();
    std::vector<BlockRecord> held;
    std::vector<KvGate::Block> blocks;
    for (const BlockRecord& record : records) {
      if (!scheduler_.pool().holds(record.name)) continue;
      held.push_back(record);
      blocks.push_back({leases->emplace_back(scheduler_.pool().borrow(record.name)).id(), record.name.group});
    }
    gate_.show(blocks, [leases, held, take](const std::vector<KvGate::Shown>& shown) {
      Depositor::Pinned pinned{
          .lease = std::make_shared<std::pair<decltype(leases), std::vector<KvGate::Shown>>>(leases, shown)};
      for (size_t i = 0; i < shown.size(); ++i) pinned.blocks.emplace_back(held[i], shown[i].slot);
      take(std::move(pinned));
    });
  };
  return {.actor_id = actor_id(),
          .pool = parts_.transport->address(),
          .batch_blocks =
              std::clamp(std::min(by_size, parts_.scheduler.blocks / deposit_batches_a_pool), 1, most_blocks_a_deposit),
          .pin = pin,
          .all_blocks = [this] { return scheduler_.pool().records(); },
          .lease = parts_.lease};
}

}  // namespace troupe
