// What a worker says of itself, to routers and to operators.

#include <unistd.h>

#include "actors/holder_wire.hpp"
#include "actors/worker/worker_actor.hpp"
#include "cluster/routing/worker_report.hpp"

namespace troupe {

WorkerReport WorkerActor::describe() {
  WorkerReport report = report_of(scheduler_);
  report.status.pool = static_cast<Pool>(assignment().getPool());
  report.status.draining = assignment().getDraining();
  report.status.pool_incarnation = parts_.transport->address().incarnation;
  report.status.rates = parts_.meter.rates();
  report.number = reports_;
  return report;
}

void WorkerActor::report() {
  const std::vector<CacheChange> changes = scheduler_.pool().take_changes();
  if (!std::exchange(load_changed_, false) && changes.empty()) return;
  ++reports_;
  WorkerReport report = describe();
  add_changes(report, changes);
  settled_ = is_settled(report);
  const auto packet = Packet<msg::ToRouter>::make([&](auto message) { wire::write(message.initReport(), report); });
  for (const caf::actor& router : routers_) send(router, packet);
}

void WorkerActor::subscribe(const caf::actor& router) {
  if (!router) return;
  routers_.insert(router);
  watch(router);
  WorkerReport snapshot = describe();
  snapshot.snapshot = true;
  snapshot.gained = scheduler_.pool().hints();
  tell<msg::ToRouter>(router, [&](auto message) { wire::write(message.initReport(), snapshot); });
}

void WorkerActor::answer(msg::Query::Reader query, msg::Answer::Builder answer) {
  if (!query.isClearCache()) return inspect(answer.initWorker());
  const std::string tenant = query.getClearCache();
  answer.initCleared().setBlocks(
      scheduler_.pool().forget(tenant.empty() ? std::nullopt : std::optional(tenant_tag(tenant))));
}

void WorkerActor::inspect(msg::Worker::Builder out) {
  const SchedulerConfig& config = parts_.scheduler;
  std::vector<int32_t> ranks{getpid()};
  ranks.insert(ranks.end(), parts_.follower_pids.begin(), parts_.follower_pids.end());
  out.setRanks(wire::array(ranks));
  out.setDevice(parts_.device);
  out.setThreads(cores_.first);
  out.setCores(wire::array(cores_.second));
  out.setBlockTokens(block_tokens);
  out.setBlockBytes(config.layout.block_bytes());
  out.setContextTokens(config.sequence_tokens());
  out.setMaxBatch(config.max_batch);
  out.setChunkTokens(config.chunk_tokens);
  out.setRouters(static_cast<int32_t>(routers_.size()));
  wire::write(out.initRates(), parts_.meter.rates());

  wire::write(out.initBlocks(), scheduler_.pool().counts());

  auto totals = out.initTotals();
  totals.setSteps(totals_.steps);
  totals.setComputedTokens(totals_.computed_tokens);
  totals.setGeneratedTokens(totals_.generated_tokens);
  totals.setPreemptions(scheduler_.preemptions());
  totals.setPulls(totals_.pulls);
  totals.setPulledBytes(totals_.pulled_bytes);
  totals.setPullSeconds(totals_.pull_seconds);
  totals.setFailedPulls(totals_.failed_pulls);
  totals.setExpiredLeases(totals_.expired_leases);
  totals.setDepositedBlocks(depositor_.sent_blocks());
  totals.setUndepositedBlocks(depositor_.dropped_blocks());
  totals.setEvictedBlocks(scheduler_.pool().evictions());
  totals.setLentBlocks(totals_.lent_blocks);
  totals.setPromptSeconds(totals_.time.prompt_seconds);
  totals.setDecodeSeconds(totals_.time.decode_seconds);
  totals.setStreamSeconds(totals_.time.stream_seconds);
  totals.setStalledSeconds(totals_.time.stalled_seconds);
  totals.setRoomSeconds(totals_.time.room_seconds);
  out.setBlocksToDeposit(static_cast<int32_t>(depositor_.backlog()));

  std::set<std::string> requests;
  const auto sequences = scheduler_.sequences();
  wire::fill(out.initSequences(sequences.size()), sequences, [&](auto entry, const SequenceSummary& sequence) {
    entry.setRequest(*requests.insert(owners_.at(sequence.id).request_id).first);
    entry.setPhase(static_cast<msg::Phase>(sequence.phase));
    entry.setTokens(sequence.tokens);
    entry.setToCompute(sequence.to_compute);
  });
  out.setRequests(static_cast<int32_t>(requests.size()));

  wire::write_peers(out, *parts_.transport, pool_names_);
  drafting_.inspect(out);
}

}  // namespace troupe
