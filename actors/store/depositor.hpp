#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "actors/links.hpp"
#include "kv/block_key.hpp"
#include "schema/control.capnp.h"
#include "transport/block_transport.hpp"

namespace troupe {

// Sends an actor's blocks to the stores, a few batches at a time. A block is pinned only while its batch is on its
// way, so one that is evicted before its turn is simply not sent.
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
  void deposited(uint64_t id, const caf::actor& store);
  void lost(const caf::actor_addr& actor);

  // Blocks that are queued or on their way.
  size_t backlog() const;
  uint64_t sent_blocks() const;
};

}  // namespace troupe
