#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/store/rig.hpp"
#include "tests/support/hash_model.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

TEST(BlockStore, BlocksOutlastARestartWithEveryKindOfDiskAccess) {
  for (const uint64_t block_bytes : {8192, 1000}) {
    for (const DiskAccess access : {DiskAccess{true, true}, {true, false}, {false, true}, {false, false}}) {
      StoreRig rig({.block_bytes = block_bytes, .access = access});
      const Chain chain = chain_of("a", 50, 7);
      rig.put(chain);
      rig.restart();
      EXPECT_GT(rig.store->disk()->queue().bytes_per_second(), 0);
      EXPECT_EQ(rig.store->snapshot().only_on_disk.size(), 50);
      EXPECT_EQ(rig.store->records(), chain);
      EXPECT_EQ(rig.hits(chain), 50);
      EXPECT_EQ(rig.store->counts().disk.hits, 50);
      EXPECT_EQ(rig.errors().total(), 0) << rig.errors().last;
    }
  }
}

TEST(BlockStore, EachTierEvictsTheLeavesOfTheIdlestConversationFirst) {
  for (const StoreRig::Settings& settings : {StoreRig::Settings{.memory_blocks = 8, .disk_bytes = 0},
                                             {.memory_blocks = 1, .disk_bytes = StoreRig::disk_for(8)}}) {
    StoreRig rig(settings);
    const Chain active = chain_of("active", 5);
    const Chain idle = chain_of("idle", 4);
    // Children may come before their parents.
    rig.put({active[2], active[0], active[1]});
    rig.put(idle);
    rig.put({active[3], active[4]});
    rig.put(chain_of("new", 2));
    EXPECT_EQ(rig.held(active), "#####");
    EXPECT_EQ(rig.held(idle), "#...");
    rig.store->touch(idle[0].name.hint());
    rig.put(chain_of("newer", 1));
    EXPECT_EQ(rig.held(active), "####.");
  }
}

TEST(BlockStore, AnUnwrittenBlockIsNotEvicted) {
  StoreRig rig({.memory_blocks = 4});
  const Chain chain = chain_of("a", 5);
  for (int32_t i = 0; i < 4; ++i) EXPECT_TRUE(rig.try_put(chain[i]));
  EXPECT_FALSE(rig.try_put(chain[4]));
  rig.store->wait_for_disk();
  EXPECT_TRUE(rig.try_put(chain[4]));
  EXPECT_EQ(rig.held(chain), "#####");
}

TEST(BlockStore, FilesArePrivateAndKeepToABudgetThatShrinks) {
  StoreRig rig({.disk_bytes = 600 * KiB});
  Chain all;
  for (int32_t i = 0; i < 20; ++i) std::ranges::copy(chain_of(concat(i), 10), std::back_inserter(all));
  for (const uint64_t budget : {600 * KiB, 333 * KiB, 50 * KiB, 9 * KiB, 200 * KiB}) {
    const uint64_t held = rig.store->counts().disk.blocks;
    rig.settings.disk_bytes = budget;
    rig.restart();
    EXPECT_LE(rig.file_bytes(), budget);
    EXPECT_GE(rig.store->counts().blocks + 4, std::min(held, budget * 3 / 4 / rig.settings.block_bytes));
    EXPECT_EQ(rig.hits(rig.store->records()), rig.store->counts().blocks);
    rig.put(all);
    EXPECT_LE(rig.file_bytes(), budget);
    EXPECT_GT(rig.file_bytes() + StoreRig::disk_for(1), budget);
    EXPECT_EQ(rig.errors().total(), 0) << rig.errors().last;
  }
  for (const auto& entry : fs::recursive_directory_iterator(rig.folder.path())) {
    EXPECT_EQ(entry.status().permissions(), entry.is_directory() ? fs::perms(0700) : fs::perms(0600));
  }
}

TEST(BlockStore, C2AnotherModelsOrVersionsSegmentsGiveNoHitAndGoFirst) {
  StoreRig rig({.disk_bytes = 400 * KiB});
  const Chain old_blocks = chain_of("a", 60);
  rig.put(old_blocks);
  std::string newer = read_file(rig.segment(1));
  ++newer[8];
  write_file(rig.segment(1), newer);
  rig.restart();
  EXPECT_EQ(rig.hits(old_blocks), 31);

  rig.settings.model = "other weights";
  rig.restart();
  EXPECT_EQ(rig.hits(old_blocks), 0);
  const Chain new_blocks = chain_of("b", 85);
  rig.put({new_blocks[0]});
  EXPECT_TRUE(fs::exists(rig.segment(1)));
  for (const BlockRecord& block : new_blocks) {
    rig.put({block});
    ASSERT_LE(rig.file_bytes(), rig.settings.disk_bytes);
  }
  EXPECT_EQ(rig.hits(new_blocks), 85);
  EXPECT_EQ(rig.errors().total(), 0);
}

TEST(BlockStore, AgeCountsFromTheLastUseOfABlockOrItsSuccessorsAcrossRestarts) {
  StoreRig rig({.max_age = 100s});
  const Chain active = chain_of("active", 3);
  const Chain idle = chain_of("idle", 3);
  rig.put(active);
  rig.put(idle);
  rig.pass(60s);
  EXPECT_TRUE(rig.get(active[1]));
  rig.restart();
  rig.pass(39s);
  EXPECT_EQ(rig.held(active) + rig.held(idle), "######");
  rig.pass(2s);
  EXPECT_EQ(rig.held(active) + rig.held(idle), "##....");
  EXPECT_EQ(rig.store->counts().expired, 4);
  rig.now += 60s;
  rig.restart();
  EXPECT_EQ(rig.held(active), "...");
}

TEST(BlockStore, ClearedBlocksStayGoneWhateverWasUnderWay) {
  StoreRig rig({.memory_blocks = 16});
  const Chain kept = chain_of("kept", 3, 1);
  const Chain cleared = chain_of("cleared", 12, 2);
  rig.put(kept);
  rig.put({cleared[0], cleared[1], cleared[2]});
  rig.restart();
  {
    const SlotLease being_read = rig.store->fetch(cleared[0].name);
    for (int32_t i = 3; i < 12; ++i) ASSERT_TRUE(rig.try_put(cleared[i]));
    rig.pass(0s);
    EXPECT_EQ(rig.store->clear(2), 12);
    EXPECT_EQ(rig.store->state(cleared[0].name, being_read), BlockStore::Fetch::lost);
  }
  rig.store->wait_for_disk();
  EXPECT_EQ(rig.store->counts().slots.free, 16);
  rig.start();
  EXPECT_EQ(rig.store->records(), kept);
  EXPECT_EQ(rig.store->clear(std::nullopt), 3);
  rig.start();
  EXPECT_EQ(rig.store->counts().blocks, 0);
}

TEST(BlockStore, ClearingATenantReachesFilesInNoIndexAndSparesOtherTenants) {
  StoreRig rig({});
  const Chain kept = chain_of("kept", 3, 1);
  rig.put(kept);
  rig.put(chain_of("cleared", 3, 2));
  rig.restart();
  const fs::path neighbour = rig.root() / "5";
  const StoreRig::Settings first_model = std::exchange(rig.settings, {.block_bytes = 8 * KiB, .model = "other"});
  rig.start();
  write_file(neighbour / "0.segment", read_file(rig.segment(0)));
  write_file(neighbour / "1.segment", "TROUPEKV of a later version");
  EXPECT_EQ(rig.store->clear(2), 0);
  EXPECT_FALSE(fs::exists(neighbour / "1.segment"));

  rig.settings = first_model;
  rig.store.reset();
  fs::rename(neighbour, rig.folder.path() / "aside");
  rig.start();
  EXPECT_EQ(rig.store->records(), kept);
  fs::copy(rig.folder.path() / "aside", neighbour);
  rig.store->clear(std::nullopt);
  EXPECT_FALSE(fs::exists(neighbour));

  rig.store.reset();
  fs::remove_all(rig.root() / "0");
  fs::rename(rig.folder.path() / "aside", neighbour);
  rig.start();
  EXPECT_EQ(rig.store->records(), kept);
}

// For this thread and those that it starts. With `flags`, only calls whose third argument has one of them.
bool refuse(uint32_t call, uint32_t error, uint32_t flags = 0) {
  std::array<sock_filter, 6> rules{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, static_cast<uint8_t>(flags != 0)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(BlockStore, DoesWithoutWhatTheSystemRefuses) {
  for (const uint32_t call : {SYS_io_uring_setup, SYS_io_uring_enter, SYS_openat}) {
    std::thread([call] {
      const bool is_direct_io = call == SYS_openat;
      if (!(is_direct_io ? refuse(call, EINVAL, O_DIRECT) : refuse(call, EPERM))) GTEST_SKIP() << "no seccomp here";
      StoreRig rig({});
      const Chain chain = chain_of("a", 50);
      rig.put(chain);
      rig.restart();
      EXPECT_EQ(rig.hits(chain), 50);
      EXPECT_EQ(rig.errors().total(), 0);
      const DiskAccess access = rig.store->disk()->queue().access();
      EXPECT_FALSE(is_direct_io ? access.direct : access.io_uring);
    }).join();
  }
}

TEST(StoreFolder, AStoreTakesTheFullestUnlockedFolderOrANewOne) {
  const TempFolder root;
  write_file(root.path() / "0/0.segment", "small");
  write_file(root.path() / "2/0.segment", std::string(100 * KiB, 'x'));
  std::vector<StoreFolder> taken;
  for (const char* expected : {"2", "0", "1", "3"}) {
    EXPECT_EQ(taken.emplace_back(must(StoreFolder::take(root.path()))).path().filename(), expected);
  }
  EXPECT_THAT(StoreFolder::take(root.path() / "0/0.segment"), FailsWith("Not a directory"));
}

StoreLoan::Offer offer_of(StoreRig& rig, StoreLoan& loan) {
  while (loan.advance() == StoreLoan::Stage::reading) rig.store->wait_for_disk();
  return loan.offer();
}

TEST(StoreLoan, ARunLongerThanMemoryComesInPartsThatAreReadAhead) {
  StoreRig rig({.memory_blocks = 16});
  const KvLayout layout = HashModel::layout();
  const Chain chain = chain_of("a", 50);
  rig.put({chain.begin(), chain.begin() + 42});
  rig.restart();
  for (int32_t first = 0; first < 42;) {
    StoreLoan loan(*rig.store, layout, first, keys_of({chain.begin() + first, chain.end()}));
    EXPECT_EQ(loan.advance(), first == 0 ? StoreLoan::Stage::reading : StoreLoan::Stage::ready);
    const auto offer = offer_of(rig, loan);
    loan.read_ahead();
    rig.store->wait_for_disk();
    ASSERT_EQ(offer.kv.tokens, std::min(first + 4, 42) * block_tokens);
    EXPECT_EQ(offer.disk_tokens, offer.kv.tokens - first * block_tokens);
    for (size_t i = 0; i < offer.kv.tables[0].size(); ++i, ++first) {
      EXPECT_TRUE(std::ranges::equal(rig.slot(offer.kv.tables[0][i]), rig.bytes_of(chain[first].name)));
      EXPECT_EQ(offer.kv.checksums[0][i], block_checksum(rig.bytes_of(chain[first].name)));
    }
  }
  StoreLoan miss(*rig.store, layout, 42, keys_of({chain.begin() + 42, chain.end()}));
  EXPECT_EQ(offer_of(rig, miss).kv.tokens, 42 * block_tokens);
}

TEST(StoreLoan, WaitsForASlotAndThenSettlesForWhatIsFree) {
  StoreRig rig({.memory_blocks = 16});
  const KvLayout layout = HashModel::layout();
  rig.put(chain_of("a", 4));
  std::vector<SlotLease> others(16);
  for (SlotLease& slot : others) slot = rig.store->allocate();
  StoreLoan loan(*rig.store, layout, 0, keys_of(chain_of("a", 4)));
  EXPECT_EQ(loan.advance(), StoreLoan::Stage::needs_slots);
  others.resize(14);
  EXPECT_EQ(offer_of(rig, loan).kv.tokens, 2 * block_tokens);
}

TEST(StoreLoan, NeedsOfASlidingGroupOnlyItsWindow) {
  StoreRig rig({.memory_blocks = 16});
  const KvLayout layout = HashModel::layout({0, 33});
  rig.put(chain_of("a", 6));
  rig.put({chain_of("a", 6, 0, 1).back()});
  StoreLoan loan(*rig.store, layout, 0, keys_of(chain_of("a", 6)));
  const auto offer = offer_of(rig, loan);
  EXPECT_EQ(offer.kv.tokens, 6 * block_tokens);
  EXPECT_THAT(offer.kv.tables[1], testing::ElementsAre(-1, -1, -1, -1, -1, testing::Ge(0)));
}

}  // namespace
}  // namespace troupe::test
