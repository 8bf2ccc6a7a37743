#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "actors/links.hpp"
#include "kv/block_key.hpp"
#include "schema/control.capnp.h"
#include "transport/block_transport.hpp"

namespace troupe {

// Sends an actor's blocks to the stores, a few batches at a time. A block is pinned only while its batch is on its
// way, so one that is evicted before its turn is simply not sent. What a store does not take is offered again for as
// long as that gets anywhere.
class Depositor {
 public:
  struct Pinned {
    std::vector<std::pair<BlockRecord, BlockId>> blocks;
    std::shared_ptr<void> lease;  // of them all
  };

  struct Source {
    std::string actor_id;
    PoolAddress pool;
    int32_t batch_blocks = 0;
    // Pins those of the blocks that it still has, and calls back once, inside the actor, now or later.
    std::function<void(std::span<const BlockRecord>, std::function<void(Pinned)>)> pin;
    // Everything that it holds, parents first: offered again whenever a store comes or goes.
    std::function<std::vector<BlockRecord>()> all_blocks;
    Duration lease = std::chrono::seconds(30);
  };

  Depositor(Actor& owner, Dialer& dialer, Source source);

  void set_stores(capnp::List<msg::Member>::Reader stores);
  // Ignored while there is no store.
  void add(std::span<const BlockRecord> blocks);
  // Sends what can be sent. Call it whenever the owner settles.
  void advance();

  // Pass on every `deposited` message and every lost actor.
  void deposited(uint64_t id, const caf::actor& store, capnp::List<uint64_t>::Reader lacking);
  void lost(const caf::actor_addr& actor);

  // Blocks that are queued or on their way.
  size_t backlog() const { return backlog_.size(); }
  uint64_t sent_blocks() const { return sent_blocks_; }
  // A store that is out of reach has no backlog: it is offered its share when it answers.
  bool reaches_every_store() const;
  uint64_t dropped_blocks() const { return dropped_blocks_; }
  // Whether a store was given up on, and has not been offered its share since.
  bool left_a_store_short() const;

 private:
  struct Store {
    uint64_t seed = 0;
    std::deque<BlockRecord> queue;
    uint64_t last_turn = 0;
    int32_t fruitless_batches = 0;  // in a row
    bool left_short = false;
  };
  using Stores = std::map<std::string, Store>;

  struct Batch {
    std::string store;
    std::vector<BlockRecord> blocks;
    Pinned pinned;
  };

  static const std::string& home_of(const Stores& stores, const BlockRecord& block);
  void enqueue(const BlockRecord& block);
  void offer_again(const std::function<bool(const BlockRecord&)>& is_wanted);
  void drop_queue(Store& store);
  void abandon(const std::string& store);
  void begin_batch(const std::string& name, Store& store);
  void send_batch(uint64_t id, Pinned pinned);
  void end_batch(uint64_t id);
  // Ends a batch of which the store took all but `lacking`.
  void settle_batch(uint64_t id, const std::vector<BlockRecord>& lacking, bool fruitful);

  Actor& owner_;
  Source source_;
  Links links_;
  Stores stores_;
  std::map<uint64_t, Batch> batches_;
  std::unordered_set<BlockHint> backlog_;
  size_t offered_again_ = 0;  // the backlog after the last such offer, which the source's own size bounds
  uint64_t turns_ = 0;
  uint64_t sent_blocks_ = 0;
  uint64_t dropped_blocks_ = 0;
};

}  // namespace troupe
