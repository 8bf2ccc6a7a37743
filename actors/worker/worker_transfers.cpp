// KV into and out of a worker's pool. None of it waits for a step, and no running sequence waits for it.

#include <spdlog/spdlog.h>

#include "actors/wire.hpp"
#include "actors/worker/worker_actor.hpp"

namespace troupe {
namespace {

constexpr uint64_t deposit_batch_bytes = 16 * MiB;
constexpr int32_t most_blocks_a_deposit = 256;
// A batch pins at most this part of the pool, so that deposits never keep a sequence from its blocks for long.
constexpr int32_t deposit_batches_a_pool = 8;

Status verify(const std::vector<BlockCopy>& copies, const Result<std::vector<uint64_t>>& checksums) {
  if (!checksums) return checksums.error();
  for (size_t i = 0; i < copies.size(); ++i) {
    if (copies[i].checksum && copies[i].checksum != (*checksums)[i]) return unavailable("a block arrived damaged");
  }
  return {};
}

}  // namespace

void WorkerActor::pull(SequenceId id, msg::Offer::Reader offer) {
  const auto copies = scheduler_.begin_pull(id, wire::read(offer));
  if (!copies) return end_pull(id, sender(), internal_error("the offer does not fit the sequence"));
  // All of an early chunk may lie behind a sliding window.
  if (copies->empty()) return end_pull(id, sender(), {});

  const PoolAddress source{offer.getPoolIncarnation(), wire::to_string(offer.getPoolAddress())};
  pool_names_[source.incarnation] = offer.getActor();
  const uint64_t block_bytes = parts_.scheduler.layout.block_bytes();
  std::vector<ByteCopy> ranges;
  for (const BlockCopy& copy : *copies) {
    ranges.push_back({copy.source * block_bytes, copy.target * block_bytes, block_bytes, copy.checksum.has_value()});
  }
  auto on_done = [this, self = handle(), owner = sender(), id, copies, block_bytes,
                  begun = Clock::now()](const Result<std::vector<uint64_t>>& checksums) {
    const auto bytes = static_cast<double>(copies->size() * block_bytes);
    post(self, [this, owner, id, bytes, outcome = verify(*copies, checksums), took = Clock::now() - begun] {
      if (outcome) parts_.meter.add_fetch(bytes, to_seconds(took));
      end_pull(id, owner, outcome);
    });
  };
  parts_.transport->pull(source, std::move(ranges), parts_.pull_timeout, std::move(on_done));
}

void WorkerActor::end_pull(SequenceId id, const caf::actor& owner, const Status& outcome) {
  scheduler_.end_pull(id);
  // The blocks of a sequence that was dropped meanwhile are free only now.
  load_changed_ = load_changed_ || !owners_.contains(id);
  if (!outcome && owners_.contains(id)) {
    ++totals_.failed_pulls;
    spdlog::warn("a KV transfer failed, so its tokens will be computed here: {}", outcome.error().message);
  }
  reply(owner, id, [&](auto out) { out.setPulled(static_cast<bool>(outcome)); });
}

void WorkerActor::lend(SequenceId id, msg::Lend::Reader wanted) {
  if (!sender()) return;
  Loan& loan = loans_[id];
  loan = lend_cached(scheduler_.pool(), parts_.scheduler.layout, std::max(0, wanted.getFirstBlock()),
                     wire::to_keys(wanted.getKeys()));
  totals_.lent_blocks += loan.leases.size();
  own(id, sender(), "");
  offer(id, loan.offer);
}

void WorkerActor::offer(SequenceId id, const KvOffer& kv) {
  Owner& owner = owners_.at(id);
  reply(owner.actor, id, [&](auto message) {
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
    Depositor::Pinned pinned{.lease = leases};
    for (const BlockRecord& record : records) {
      if (!scheduler_.pool().holds(record.name)) continue;
      pinned.blocks.emplace_back(record, leases->emplace_back(scheduler_.pool().borrow(record.name)).id());
    }
    take(std::move(pinned));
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
