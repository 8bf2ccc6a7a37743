#include "actors/store/store_actor.hpp"

#include <spdlog/spdlog.h>

#include "actors/holder_wire.hpp"

namespace troupe {
namespace {

constexpr Duration report_delay = std::chrono::milliseconds(5);
constexpr Duration tick_interval = std::chrono::seconds(2);
// Routers divide by the rate. This stands in until the disk has held a block.
constexpr double assumed_read_rate = GiB;

WallTime wall_time() {
  return std::chrono::time_point_cast<WallTime::duration>(std::chrono::system_clock::now());
}

void write_tier(msg::Store::Tier::Builder out, uint64_t budget, uint64_t block_bytes, const TierCounts& counts) {
  out.setBudgetBytes(budget);
  out.setUsedBytes(counts.blocks * block_bytes);
  out.setBlocks(counts.blocks);
  out.setHitBlocks(counts.hits);
  out.setEvictedBlocks(counts.evictions);
}

}  // namespace

caf::message_handler StoreActor::handlers() {
  const BlockFormat format{parts_.model, parts_.layout.block_bytes()};
  store_.emplace(StoreOptions{format, parts_.transport->pool(), parts_.max_age}, open_disk(format), wall_time());
  hand_over_.emplace(*this, dialer(), *store_, actor_id(), parts_.transport->address());
  if (store_->disk() != nullptr) {
    spdlog::info("found {} blocks in {}", store_->counts().blocks, store_->disk()->folder().string());
  }
  tick();
  return {on<msg::ToWorker>([this](const auto& packet) { receive(*packet); })};
}

std::unique_ptr<DiskTier> StoreActor::open_disk(const BlockFormat& format) {
  if (parts_.disk_bytes == 0) return nullptr;
  auto folder = StoreFolder::take(parts_.disk_root);
  if (!folder) {
    ++totals_.folder_errors;
    spdlog::error("this store will have no disk tier: {}", folder.error().message);
    return nullptr;
  }
  const DiskOptions options{.budget_bytes = parts_.disk_bytes, .wake = [self = handle()] { post(self, [] {}); }};
  return std::make_unique<DiskTier>(std::move(*folder), format, options);
}

// The disk's thread holds a handle, which would keep this object and its folder's lock for ever.
void StoreActor::on_exit() {
  lendings_.clear();
  deposits_.clear();
  hand_over_.reset();
  store_.reset();
}

// Lets an idle store expire blocks and save their times, and keeps a failing disk from flooding the log.
void StoreActor::tick() {
  after(tick_interval, [this] { tick(); });
  if (store_->disk() == nullptr) return;
  const DiskErrors& errors = store_->disk()->errors();
  if (const uint64_t fresh = errors.total() - std::exchange(logged_errors_, errors.total()); fresh > 0) {
    spdlog::warn("disk errors, which cost only cache hits: {}; the last was {}", fresh, errors.last);
  }
}

void StoreActor::receive(msg::ToWorker::Reader message) {
  const uint64_t id = message.getSequence();
  if (message.isForgetPool()) {
    pool_names_.erase(message.getForgetPool());
    return parts_.transport->forget(message.getForgetPool());
  }
  if (!sender()) return;
  switch (message.which()) {
    case msg::ToWorker::SUBSCRIBE:
      return subscribe(sender());
    case msg::ToWorker::LEND:
      return lend(id, message.getLend());
    case msg::ToWorker::RELEASE:
      return reply<msg::ToRequest>(sender(), id, [&](auto out) { out.setReleased(lendings_.erase(id) > 0); });
    case msg::ToWorker::CANCEL:
      return void(lendings_.erase(id));
    case msg::ToWorker::DEPOSIT:
      return queue_deposit(id, message.getDeposit());
    case msg::ToWorker::CONFIRMED:
      return confirm(id, message.getConfirmed());
    case msg::ToWorker::DEPOSITED:
      return hand_over_->depositor().deposited(id, sender(), message.getDeposited());
    default:
      return;
  }
}

void StoreActor::peer_lost(const caf::actor_addr& actor) {
  hand_over_->depositor().lost(actor);
  std::erase_if(routers_, [&](const caf::actor& router) { return router == actor; });
  std::erase_if(lendings_, [&](const auto& entry) { return entry.second.requester == actor; });
  for (auto& [id, deposit] : deposits_) {
    if (deposit.sender == actor) deposit.sender = nullptr;
  }
  // The slots of a pull stay taken until the transport has done with them.
  std::erase_if(deposits_, [](const auto& entry) {
    return !entry.second.sender && entry.second.stage != Deposit::Stage::pulling;
  });
}

ChildActor::Condition StoreActor::advance() {
  const bool is_new_assignment = std::exchange(newly_assigned_, false);
  if (is_new_assignment) {
    const bool hands_over = assignment().getDraining() && !assignment().getStopping();
    hand_over_->set_heirs(hands_over ? assignment().getStores() : capnp::List<msg::Member>::Reader());
    flushed_ = false;
  }
  store_->advance(wall_time());
  serve_lendings();
  serve_deposits();
  const bool settled = drain();

  if (is_new_assignment || (store_->has_changes() && !replies_.empty())) report();
  for (const auto& send_reply : std::exchange(replies_, {})) send_reply();
  if (store_->has_changes() && !std::exchange(report_scheduled_, true)) {
    after(report_delay, [this] {
      report_scheduled_ = false;
      if (store_->has_changes()) report();
    });
  }
  return {.settled = settled, .routed = !routers_.empty()};
}

bool StoreActor::drain() {
  const HandOver::Outcome outcome = hand_over_->advance();
  if (!assignment().getDraining()) return true;
  if (outcome == HandOver::Outcome::under_way || !deposits_.empty()) return flushed_ = false;
  if (outcome == HandOver::Outcome::whole && assignment().getRetiring() && !std::exchange(retired_, true)) {
    store_->retire();
    flushed_ = false;
  }
  // Later loans change only times of use, which are not worth holding up a stop.
  flushed_ = flushed_ || store_->flush();
  return flushed_ && (!retired_ || lendings_.empty());
}

Packet<msg::ToRouter> StoreActor::describe(const TierChanges& changes, bool snapshot) {
  const double rate = store_->disk() == nullptr ? 0 : store_->disk()->queue().bytes_per_second();
  return Packet<msg::ToRouter>::make([&](msg::ToRouter::Builder message) {
    auto out = message.initReport();
    out.setPool(msg::Pool::KV_STORE);
    out.setDraining(assignment().getDraining());
    out.setPoolIncarnation(parts_.transport->address().incarnation);
    out.initRates().setReadBytesPerSecond(rate > 0 ? rate : assumed_read_rate);
    out.setNumber(reports_);
    out.setSnapshot(snapshot);
    out.setGained(wire::array(changes.in_memory));
    out.setGainedOnDisk(wire::array(changes.only_on_disk));
    out.setLost(wire::array(changes.gone));
  });
}

void StoreActor::report() {
  ++reports_;
  const auto packet = describe(store_->take_changes(), false);
  for (const caf::actor& router : routers_) send(router, packet);
}

void StoreActor::subscribe(const caf::actor& router) {
  routers_.insert(router);
  watch(router);
  send(router, describe(store_->snapshot(), true));
}

void StoreActor::answer(msg::Query::Reader query, msg::Answer::Builder answer) {
  if (!query.isClearCache()) return inspect(answer.initStore());
  const std::string tenant = query.getClearCache();
  answer.initCleared().setBlocks(clear(tenant.empty() ? std::nullopt : std::optional(tenant_tag(tenant))));
}

uint64_t StoreActor::clear(std::optional<uint64_t> tenant) {
  for (auto& [id, deposit] : deposits_) {
    for (Incoming& block : deposit.blocks) block.cleared = block.cleared || !tenant || block.record.tenant == *tenant;
  }
  const uint64_t blocks = store_->clear(tenant);
  report();
  return blocks;
}

void StoreActor::inspect(msg::Store::Builder out) {
  const StoreCounts counts = store_->counts();
  const uint64_t block_bytes = parts_.layout.block_bytes();
  wire::write(out.initBlocks(), counts.slots);
  out.setBlockBytes(block_bytes);
  out.setStoredBlocks(counts.blocks);
  out.setUnwrittenBlocks(counts.unwritten);
  write_tier(out.initMemory(), counts.slots.total * block_bytes, block_bytes, counts.memory);
  wire::write_peers(out, *parts_.transport, pool_names_);

  auto totals = out.initTotals();
  totals.setReceivedBlocks(totals_.received_blocks);
  totals.setHandedOverBlocks(hand_over_->depositor().sent_blocks());
  totals.setMissedBlocks(totals_.missed_blocks);
  totals.setExpiredBlocks(counts.expired);
  totals.setFailedPulls(totals_.failed_pulls);
  totals.setWriteErrors(totals_.folder_errors);

  const DiskTier* disk = store_->disk();
  write_tier(out.initDisk(), disk == nullptr ? 0 : disk->budget_bytes(), block_bytes, counts.disk);
  if (disk == nullptr) return;
  out.setFolder(disk->folder().string());
  out.setDirectIo(disk->queue().access().direct);
  out.setIoUring(disk->queue().access().io_uring);
  totals.setReadErrors(disk->errors().reads);
  totals.setWriteErrors(disk->errors().writes);
  totals.setDamagedRecords(disk->errors().damaged_records);
}

}  // namespace troupe
