#include "cluster/routing/worker_view.hpp"

#include <algorithm>
#include <utility>

#include "kv/prefix_match.hpp"

namespace troupe {

bool WorkerView::apply(const WorkerReport& report) {
  status_ = report.status;
  reported_ = report.sequences;
  for (const SequenceLoad& sequence : reported_) expected_.erase(sequence.id);
  total_up();

  if (report.snapshot) on_disk_.clear();
  for (const BlockHint hint : report.lost) on_disk_.erase(hint);
  for (const BlockHint hint : report.gained) on_disk_[hint] = false;
  for (const BlockHint hint : report.gained_on_disk) on_disk_[hint] = true;
  return std::exchange(last_number_, report.number) + 1 == report.number || report.snapshot;
}

void WorkerView::expect(const SequenceLoad& sequence) {
  expected_[sequence.id] = sequence;
  total_up();
}

void WorkerView::forget(SequenceId id) {
  expected_.erase(id);
  std::erase_if(reported_, [id](const SequenceLoad& sequence) { return sequence.id == id; });
  total_up();
}

int32_t WorkerView::cached_blocks(const KvLayout& layout, std::span<const Digest> keys, int32_t first_block) const {
  return match_prefix(
      layout, keys, [this](const BlockName& name) { return on_disk_.contains(name.hint()); }, first_block);
}

double WorkerView::share_on_disk(std::span<const Digest> keys) const {
  const auto is_on_disk = [this](const Digest& key) {
    const auto block = on_disk_.find(BlockName{key}.hint());
    return block != on_disk_.end() && block->second;
  };
  return static_cast<double>(std::ranges::count_if(keys, is_on_disk)) / static_cast<double>(keys.size());
}

void WorkerView::total_up() {
  load_ = {};
  const auto add = [this](const SequenceLoad& sequence) {
    ++load_.sequences;
    load_.backlog_flops += work_.flops(sequence.tokens - sequence.to_compute, sequence.tokens);
    if (sequence.generates) {
      ++load_.streams;
      load_.tokens_in_flight += sequence.tokens;
    }
    if (sequence.waiting) {
      ++load_.waiting;
      load_.waiting_tokens += sequence.tokens;
    }
  };
  for (const SequenceLoad& sequence : reported_) add(sequence);
  for (const auto& [id, sequence] : expected_) add(sequence);
}

}  // namespace troupe
