// A store as its peers see it: the test plays the worker, the request, the router and the agent.

#include "actors/store/store_actor.hpp"
#include "tests/actors/stage.hpp"
#include "tests/store/rig.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

struct StoreProtocol : Stage {
  StoreProtocol() {
    for (size_t i = 0; i < source->pool().size(); ++i) source->pool()[i] = static_cast<std::byte>(i / bytes);
    add_actor("", caf::actor_cast<caf::actor>(agent));
  }

  void start_store(const std::string& id, int32_t slots, const std::function<void(StoreParts&)>& adjust = {}) {
    pools[id] = fabric.add_pool(slots * bytes);
    StoreParts parts{layout, {}, pools[id], folder.path() / id, MiB};
    if (adjust) adjust(parts);
    add_actor(id, system.spawn<StoreActor>(setup_of(id, Pool::kv_store), std::move(parts)));
  }

  template <class Root>
  static Packet<Root> next(const caf::scoped_actor& receiver) {
    Packet<Root> packet;
    receiver->receive([&](const Packet<Root>& received) { packet = received; });
    return packet;
  }

  void order(uint64_t id, const std::function<void(msg::ToWorker::Builder)>& fill, const std::string& store = "a") {
    peer->send(actors.at(store), Packet<msg::ToWorker>::make([&](msg::ToWorker::Builder message) {
                 message.setSequence(id);
                 fill(message);
               }));
  }

  // Block i of `chain` lies in the source's slot i.
  uint64_t begin_deposit(int32_t first, int32_t end) {
    order(++last_id, [&](msg::ToWorker::Builder message) {
      message.initDeposit().setPoolIncarnation(source->address().incarnation);
      int32_t slot = first;
      for (auto out : message.getDeposit().initBlocks(end - first)) {
        out.setKey(wire::data(chain[slot].name.key));
        out.setParent(chain[slot].parent);
        out.setAnchor(slot / 4);
        out.setTenant(chain[slot].tenant);
        out.setSlot(slot++);
      }
    });
    return last_id;
  }

  void end_deposit(uint64_t id, bool lease_held = true) {
    ASSERT_EQ((*next<msg::ToWorker>(peer)).getSequence(), id);
    order(id, [&](auto message) { message.setConfirmed(lease_held); });
  }

  void deposit_chain() {
    for (int32_t first = 0; first < std::ssize(chain); first += 2) end_deposit(begin_deposit(first, first + 2));
  }

  // Checks the bytes of what is offered, and returns how many blocks that is.
  int32_t borrow(int32_t first, const std::string& store = "a") {
    const auto keys = keys_of({chain.begin() + first, chain.end()});
    const auto ask_for_run = [&](msg::ToWorker::Builder message) {
      message.initLend().setFirstBlock(first);
      message.getLend().setKeys(wire::data(keys));
    };
    order(++last_id, ask_for_run, store);
    const KvOffer offer = wire::read((*next<msg::ToRequest>(peer)).getOffered());
    const int32_t blocks = offer.tokens / block_tokens - first;
    for (int32_t i = 0; i < blocks; ++i) {
      const auto expected = source->pool().subspan((first + i) * bytes, bytes);
      EXPECT_TRUE(std::ranges::equal(pools[store]->pool().subspan(offer.tables[0][i] * bytes, bytes), expected));
      EXPECT_EQ(offer.checksums[0][i], block_checksum(expected));
    }
    return blocks;
  }

  bool release(uint64_t id, const std::string& store = "a") {
    order(id, [](auto message) { message.setRelease(); }, store);
    return (*next<msg::ToRequest>(peer)).getReleased();
  }

  void drain_until_settled(const std::vector<std::string>& heirs, bool stopping) {
    ChildActor::announce(actors["a"], 1);
    stores = heirs;
    const ChildSetup setup = setup_of("a", Pool::kv_store);
    agent->send(actors["a"], Packet<msg::ToChild>::make([&](msg::ToChild::Builder message) {
                  message.setAssignment(*setup.assignment);
                  message.getAssignment().setDraining(true);
                  message.getAssignment().setRetiring(true);
                  message.getAssignment().setStopping(stopping);
                }));
    while (true) {
      const auto status = next<msg::ToAgent>(agent);
      if ((*status).getStatus().getDraining() && (*status).getStatus().getSettled()) return;
    }
  }

  void wait_for(uint64_t stored, int32_t pinned, const std::string& store = "a") {
    wait_until(store, [&](auto answer) {
      return answer.getStore().getStoredBlocks() == stored && answer.getStore().getBlocks().getPinned() == pinned;
    });
  }

  const uint64_t bytes = layout.block_bytes();
  const Chain chain = chain_of("chain", 64, tenant_tag("tenant"));
  const std::shared_ptr<BlockTransport> source = fabric.add_pool(chain.size() * bytes);
  std::map<std::string, std::shared_ptr<BlockTransport>> pools;
  TempFolder folder;
  caf::scoped_actor peer{system};
  caf::scoped_actor agent{system};
  uint64_t last_id = 0;
};

TEST_F(StoreProtocol, LendsMoreThanItsMemoryHoldsAndReportsWhereEachBlockIs) {
  start_store("a", 8);
  const caf::scoped_actor router(system);
  router->send(actors["a"], Packet<msg::ToWorker>::make([](auto message) { message.setSubscribe(); }));
  uint64_t number = (*next<msg::ToRouter>(router)).getReport().getNumber();
  EXPECT_EQ(borrow(3), 0);
  deposit_chain();
  std::set<BlockHint> on_disk;
  while (on_disk.size() < 56) {
    const auto packet = next<msg::ToRouter>(router);
    const auto report = (*packet).getReport();
    EXPECT_EQ(report.getNumber(), ++number);
    EXPECT_EQ(report.getLost().size(), 0);
    for (const BlockHint block : report.getGainedOnDisk()) on_disk.insert(block);
  }
  // While its last blocks are being written, a store has fewer slots to lend from.
  wait_for(64, 0);
  wait_until("a", [](auto answer) { return answer.getStore().getUnwrittenBlocks() == 0; });
  for (int32_t first = 0; first < 64; first += 2) {
    ASSERT_EQ(borrow(first), 2);
    EXPECT_TRUE(release(last_id));
  }
  wait_for(64, 0);
}

TEST_F(StoreProtocol, KeepsNothingThatFailedWasNotConfirmedOrWasClearedOnItsWay) {
  start_store("a", 8);
  end_deposit(begin_deposit(0, 4), false);

  fabric.hold();
  begin_deposit(0, 4);
  fabric.wait_for_pulls(1);
  fabric.let_go(SlowFabric::Fault::fail_halfway);
  end_deposit(last_id);

  fabric.hold();
  begin_deposit(0, 4);
  fabric.wait_for_pulls(1);
  ask("a", [](auto query) { query.setClearCache("tenant"); });
  fabric.let_go();
  end_deposit(last_id);
  EXPECT_EQ(borrow(0), 0);
  wait_for(0, 0);
}

TEST_F(StoreProtocol, AnswersEvenWhenEverySlotStaysLent) {
  start_store("a", 4, [](StoreParts& parts) { parts.longest_wait = 200ms; });
  const auto deposit_one = [&](int32_t block) {
    end_deposit(begin_deposit(block, block + 1));
    wait_for(block + 1, 0);
  };
  for (int32_t block = 0; block < 8; ++block) deposit_one(block);
  for (int32_t first = 0; first < 4; ++first) {
    while (borrow(first) == 0) {
    }
  }
  EXPECT_EQ(borrow(4), 0);
  end_deposit(begin_deposit(8, 12));
  wait_for(8, 4);
}

TEST_F(StoreProtocol, ALoanEndsAtItsDeadlineOrWithItsRequester) {
  start_store("a", 8, [](StoreParts& parts) { parts.disk_bytes = 0; });
  end_deposit(begin_deposit(0, 4));
  {
    const caf::scoped_actor request(system);
    request->send(actors["a"], Packet<msg::ToWorker>::make(
                                   [&](auto message) { message.initLend().setKeys(wire::data(keys_of(chain))); }));
    wait_for(4, 2);
  }
  wait_for(4, 0);

  start_store("b", 8, [](StoreParts& parts) { parts.lease = 0ms; });
  borrow(0, "b");
  // Timers fire in order, so a later one that has fired shows that the lease's has.
  peer->delayed_send(peer, 1ms, Packet<msg::ToWorker>());
  next<msg::ToWorker>(peer);
  EXPECT_FALSE(release(last_id, "b"));
}

TEST_F(StoreProtocol, ARetiringStoreHandsEveryBlockOverAndRemovesItsFiles) {
  for (const char* id : {"a", "b", "c"}) start_store(id, 8);
  deposit_chain();
  wait_for(64, 0);
  drain_until_settled({"b", "c"}, false);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path() / "a"));
  // A loan settles for fewer blocks while slots wait for the disk.
  for (const char* id : {"b", "c"})
    wait_until(id, [](auto answer) { return answer.getStore().getBlocks().getPinned() == 0; });
  std::map<std::string, int32_t> lent;
  for (int32_t first = 0; first < 64; first += 2) {
    for (const char* id : {"b", "c"}) {
      lent[id] += borrow(first, id);
      release(last_id, id);
    }
  }
  EXPECT_EQ(lent["b"] + lent["c"], 64);
  EXPECT_GT(lent["b"] * lent["c"], 0);
}

TEST_F(StoreProtocol, AHandOverOutlastsFailedPullsAndAnHeirWithLittleMemory) {
  start_store("a", 64);
  start_store("b", 4);
  deposit_chain();
  wait_for(64, 0);
  fabric.fail_next(2);
  drain_until_settled({"b"}, false);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path() / "a"));
  wait_for(64, 0, "b");
  for (int32_t first = 0; first < 64; ++first) {
    EXPECT_EQ(borrow(first, "b"), 1);
    release(last_id, "b");
  }
}

TEST_F(StoreProtocol, ARetiringStoreKeepsItsFilesUnlessItsHeirsTookEverything) {
  for (const char* id : {"a", "b"}) start_store(id, 8);
  deposit_chain();
  wait_for(64, 0);
  fabric.fail_next(3);
  drain_until_settled({"b"}, false);
  std::filesystem::copy(folder.path() / "a", folder.path() / "copy", std::filesystem::copy_options::recursive);
  start_store("copy", 256);
  EXPECT_EQ(borrow(0, "copy"), 64);
}

TEST_F(StoreProtocol, AWorkerOffersAgainWhatAStoreLacksAndCountsWhatItGivesUp) {
  start_store("a", 4);
  stores = {"a"};
  add_worker("decode", Pool::decode, 256);
  open(Disaggregate::never);
  const auto deposit_totals = [&](int32_t blocks, uint64_t number) {
    const auto prompt = random_prompt(blocks * block_tokens + 1, number);
    expect_reference(send(prompt, 1), prompt, 1);
    wait_for(64, 0);
    wait_until_clean({"decode"});
    const auto answer = ask("decode", [](auto query) { query.setInspect(); });
    const auto totals = (*answer).getWorker().getTotals();
    return std::pair(totals.getDepositedBlocks(), totals.getUndepositedBlocks());
  };
  fabric.fail_next(2);
  EXPECT_THAT(deposit_totals(64, 1), testing::Pair(64, 0));
  fabric.fail_next(1000);
  EXPECT_THAT(deposit_totals(10, 2), testing::Pair(64, 10));
}

TEST_F(StoreProtocol, QueuedPromptsDoNotEvictBlocksThatAreOnTheirWayToAStore) {
  start_store("a", 8);
  stores = {"a"};
  longest_sparing = 10min;
  add_worker("decode", Pool::decode, 12);
  open(Disaggregate::never);
  const auto prompt = [](uint64_t number) { return random_prompt(10 * block_tokens + 1, number); };
  // Once this has been stored, the worker is linked to the store.
  expect_reference(send(prompt(0), 1), prompt(0), 1);
  wait_for(10, 0);
  std::vector<Call> queued;
  for (uint64_t number = 1; number < 8; ++number) queued.push_back(send(prompt(number), 1));
  for (uint64_t number = 1; number < 8; ++number) expect_reference(std::move(queued[number - 1]), prompt(number), 1);
  wait_until_clean({"decode"});
  EXPECT_EQ((*ask("decode", [](auto query) { query.setInspect(); })).getWorker().getTotals().getDepositedBlocks(), 80);
}

TEST_F(StoreProtocol, AStoppingStoreFlushesAndTakesNoMoreDeposits) {
  for (const char* id : {"a", "b"}) start_store(id, 8);
  end_deposit(begin_deposit(0, 8));
  drain_until_settled({"b"}, true);
  std::filesystem::copy(folder.path() / "a", folder.path() / "copy", std::filesystem::copy_options::recursive);
  end_deposit(begin_deposit(8, 12));
  EXPECT_EQ(borrow(8), 0);
  EXPECT_EQ(borrow(0, "b"), 0);
  start_store("copy", 32);
  EXPECT_EQ(borrow(0, "copy"), 8);
}

TEST_F(StoreProtocol, RunsOnMemoryWhenItsFolderCannotBeMade) {
  write_file(folder.path() / "a", "a file");
  start_store("a", 8);
  end_deposit(begin_deposit(0, 4));
  EXPECT_EQ(borrow(0), 2);
  EXPECT_EQ((*ask("a", [](auto query) { query.setInspect(); })).getStore().getTotals().getWriteErrors(), 1);
}

}  // namespace
}  // namespace troupe::test
