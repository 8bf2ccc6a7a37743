#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "actors/child_actor.hpp"
#include "actors/store/hand_over.hpp"
#include "kv/store/store_loan.hpp"
#include "schema/serving.capnp.h"

namespace troupe {

struct StoreParts {
  KvLayout layout;
  Digest model{};
  std::shared_ptr<BlockTransport> transport;  // its pool is the memory tier
  std::filesystem::path disk_root;            // shared by the stores of a machine
  uint64_t disk_bytes = 0;                    // 0: no disk tier
  std::chrono::milliseconds max_age{};        // 0: no limit
  Duration lease = std::chrono::seconds(30);
  Duration pull_timeout = std::chrono::seconds(20);
  Duration longest_wait = std::chrono::seconds(5);  // for slots and reads
};

// A KV store: it pulls what workers deposit, and lends it to requests. Every lend and deposit is answered, and routers
// hear of a change before any answer that follows from it is sent.
class StoreActor : public ChildActor {
 public:
  StoreActor(caf::actor_config& config, ChildSetup setup, StoreParts parts)
      : ChildActor(config, std::move(setup)), parts_(std::move(parts)) {}

 private:
  struct Lending {
    caf::actor requester;
    StoreLoan loan;
    bool starved = false;
    bool overdue = false;
  };
  struct Incoming {
    BlockRecord record;
    BlockId source = no_block;
    SlotLease slot;
    uint64_t checksum = 0;
    bool cleared = false;
  };
  struct Deposit {
    enum class Stage : uint8_t { waiting, pulling, pulled };

    caf::actor sender;  // null once it has gone
    PoolAddress pool;
    std::vector<Incoming> blocks;
    std::vector<BlockHint> lacking;  // wanted, and not pulled
    Stage stage = Stage::waiting;
    bool overdue = false;
  };
  struct Totals {
    uint64_t received_blocks = 0;
    uint64_t missed_blocks = 0;
    uint64_t failed_pulls = 0;
    uint64_t folder_errors = 0;
  };

  caf::message_handler handlers() override;
  void assigned() override { newly_assigned_ = true; }
  void peer_lost(const caf::actor_addr& actor) override;
  void answer(msg::Query::Reader query, msg::Answer::Builder answer) override;
  Condition advance() override;
  void on_exit() override;

  std::unique_ptr<DiskTier> open_disk(const BlockFormat& format);
  void tick();
  void receive(msg::ToWorker::Reader message);
  bool drain();

  // The answer is sent after the next report.
  template <class Root>
  void reply(const caf::actor& receiver, uint64_t id, const auto& fill) {
    const auto packet = Packet<Root>::make([&](typename Root::Builder message) {
      message.setSequence(id);
      fill(message);
    });
    replies_.emplace_back([this, receiver, packet] { send(receiver, packet); });
  }
  Packet<msg::ToRouter> describe(const TierChanges& changes, bool snapshot);
  void report();
  void subscribe(const caf::actor& router);
  void inspect(msg::Store::Builder out);
  uint64_t clear(std::optional<uint64_t> tenant);

  void lend(uint64_t id, msg::Lend::Reader wanted);
  void serve_lendings();
  void offer(uint64_t id, Lending& lending);

  void queue_deposit(uint64_t id, msg::Deposit::Reader offered);
  void serve_deposits();
  // Whether the pull should start: the sender offers again what gets no slot.
  bool find_slots(Deposit& deposit);
  bool wants(const Incoming& block) const { return !block.cleared && store_->find(block.record.name) == nullptr; }
  void answer_deposit(const caf::actor& sender, uint64_t id, const std::vector<BlockHint>& lacking);
  void pull(uint64_t id, Deposit& deposit);
  void end_pull(uint64_t id, const Result<std::vector<uint64_t>>& checksums);
  void confirm(uint64_t id, bool lease_held);

  StoreParts parts_;
  std::optional<BlockStore> store_;  // from the start on
  std::optional<HandOver> hand_over_;
  std::map<uint64_t, Lending> lendings_;
  std::deque<uint64_t> unanswered_lendings_;
  std::map<uint64_t, Deposit> deposits_;
  std::deque<uint64_t> waiting_deposits_;

  std::set<caf::actor> routers_;
  std::vector<std::function<void()>> replies_;
  std::map<uint64_t, std::string> pool_names_;  // of the peers pulled from, by incarnation
  Totals totals_;
  uint64_t reports_ = 0;
  uint64_t logged_errors_ = 0;
  bool newly_assigned_ = false;
  bool report_scheduled_ = false;
  bool flushed_ = false;
  bool retired_ = false;
};

}  // namespace troupe
