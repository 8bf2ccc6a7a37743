#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include <vector>

#include "cluster/config.hpp"
#include "cluster/routing/work_model.hpp"
#include "engine/sequence.hpp"
#include "kv/block_key.hpp"

namespace troupe {

struct SequenceLoad {
  SequenceId id = 0;
  int32_t tokens = 0;
  int32_t to_compute = 0;
  bool generates = false;
  bool waiting = false;
};

struct WorkerStatus {
  Pool pool = Pool::decode;
  bool draining = false;
  uint64_t pool_incarnation = 0;
  int32_t max_batch = 0;
  int32_t context_tokens = 0;
  int32_t free_tokens = 0;
  bool short_of_blocks = false;
  Rates rates;
};

struct WorkerReport {
  WorkerStatus status;
  std::vector<SequenceLoad> sequences;
  uint64_t number = 0;
  bool snapshot = false;
  std::vector<BlockHint> gained;
  std::vector<BlockHint> lost;
  std::vector<BlockHint> gained_on_disk;
};

struct WorkerLoad {
  int32_t sequences = 0;
  int32_t streams = 0;  // the sequences that generate, or will
  int32_t waiting = 0;
  int64_t tokens_in_flight = 0;  // of the streams
  int64_t waiting_tokens = 0;
  double backlog_flops = 0;
};

// One worker or store as a router sees it: its last report, which covers every router's sequences, plus the sequences
// that this router has sent it since. All of it is a hint; the worker decides what really hits and fits.
class WorkerView {
 public:
  explicit WorkerView(const WorkModel& work) : work_(work) {}

  // False when a report has been missed, so that a snapshot is needed.
  [[nodiscard]] bool apply(const WorkerReport& report);
  void expect(const SequenceLoad& sequence);
  void forget(SequenceId id);

  const WorkerStatus& status() const { return status_; }
  const WorkerLoad& load() const { return load_; }
  bool serves(Pool pool) const { return status_.pool == pool && !status_.draining; }
  bool has_room() const { return load_.sequences < status_.max_batch && !status_.short_of_blocks; }
  double backlog_seconds() const { return load_.backlog_flops / status_.rates.flops_per_second; }
  size_t cache_size() const { return on_disk_.size(); }
  // How many of `keys`, which start at `first_block`, it can supply.
  int32_t cached_blocks(const KvLayout& layout, std::span<const Digest> keys, int32_t first_block = 0) const;
  double share_on_disk(std::span<const Digest> keys) const;

 private:
  void total_up();

  WorkModel work_;
  WorkerStatus status_;
  std::vector<SequenceLoad> reported_;
  std::unordered_map<SequenceId, SequenceLoad> expected_;
  WorkerLoad load_;
  std::unordered_map<BlockHint, bool> on_disk_;  // of every block that it holds
  uint64_t last_number_ = 0;
};

using WorkerViews = std::map<std::string, WorkerView>;

}  // namespace troupe
