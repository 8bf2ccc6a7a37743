#include <map>
#include <random>

#include "tests/store/rig.hpp"

namespace troupe::test {
namespace {

// A forest of blocks for two tenants, parents first.
Chain random_forest(std::mt19937_64& random) {
  Chain blocks;
  for (int32_t i = 0; i < 40; ++i) {
    BlockRecord block{.name = {sha256(concat(i))}, .tenant = random() % 2};
    if (i > 0 && random() % 5 != 0) {
      const BlockRecord& parent = blocks[i - 1 - random() % std::min(i, 3)];
      block.parent = parent.name.hint();
      block.tenant = parent.tenant;
    }
    blocks.push_back(block);
  }
  return blocks;
}

// One tier, as a list in order of use.
struct ModelTier {
  bool has(const BlockRecord& block) const { return std::ranges::count(blocks, block) > 0; }
  bool is_leaf(const BlockRecord& block) const {
    return std::ranges::count(blocks, block.name.hint(), &BlockRecord::parent) == 0;
  }

  void touch(const BlockRecord& block) {
    if (std::erase(blocks, block) > 0) blocks.push_back(block);
  }

  void add(const BlockRecord& block, BlockHint spared = 0) {
    if (has(block)) return;
    if (blocks.size() == capacity) {
      const auto victim =
          std::ranges::find_if(blocks, [&](const auto& held) { return held.name.hint() != spared && is_leaf(held); });
      if (victim == blocks.end()) return;
      blocks.erase(victim);
    }
    blocks.push_back(block);
  }

  size_t capacity = 0;
  Chain blocks;
};

// What a router would know from the reports.
struct Mirror {
  void apply(const TierChanges& changes) {
    for (const BlockHint block : changes.in_memory) in_memory[block] = true;
    for (const BlockHint block : changes.only_on_disk) in_memory[block] = false;
    for (const BlockHint block : changes.gone) in_memory.erase(block);
  }
  static Mirror of(const BlockStore& store) {
    Mirror mirror;
    mirror.apply(store.snapshot());
    return mirror;
  }

  std::map<BlockHint, bool> in_memory;
};

TEST(StoreProperty, BothTiersHoldWhatASimpleModelHolds) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 random(seed);
    const Chain forest = random_forest(random);
    ModelTier memory{2 + random() % 8};
    ModelTier disk{seed % 4 == 0 ? 0 : 4 + random() % 12};
    StoreRig rig({static_cast<int32_t>(memory.capacity), disk.capacity == 0 ? 0 : StoreRig::disk_for(disk.capacity)});
    for (int32_t step = 0; step < 250; ++step) {
      const BlockRecord& block = forest[random() % forest.size()];
      if (const uint64_t dice = random() % 100; dice == 0) {
        rig.store->clear(block.tenant);
        for (ModelTier* tier : {&memory, &disk}) {
          std::erase_if(tier->blocks, [&](const auto& held) { return held.tenant == block.tenant; });
        }
      } else if (dice == 1) {
        rig.pass(std::chrono::seconds(1));
        rig.restart();
        memory.blocks.clear();
      } else {
        if (!rig.get(block)) rig.put({block});
        rig.store->wait_for_disk();
        memory.add(block);
        disk.add(block, block.parent);
        for (ModelTier* tier : {&memory, &disk}) tier->touch(block);
      }
      Mirror expected;
      for (const BlockRecord& held : disk.blocks) expected.in_memory[held.name.hint()] = false;
      for (const BlockRecord& held : memory.blocks) expected.in_memory[held.name.hint()] = true;
      ASSERT_EQ(Mirror::of(*rig.store).in_memory, expected.in_memory) << "seed " << seed << ", step " << step;
      ASSERT_EQ(rig.store->counts().disk.blocks, disk.blocks.size());
    }
  }
}

// Nothing waits for the disk here, so evictions, clearing and expiry meet transfers that are under way.
TEST(StoreProperty, LeasedBytesAndReportsStayTrueInAStorm) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Chain forest = random_forest(random);
    StoreRig rig({.disk_bytes = StoreRig::disk_for(14), .max_age = std::chrono::seconds(seed % 2 * 40)});
    Mirror mirror;
    std::map<size_t, std::pair<BlockName, SlotLease>> leases;
    for (int32_t step = 0; step < 1500; ++step) {
      const BlockRecord& block = forest[random() % forest.size()];
      if (const uint64_t dice = random() % 400; dice == 0) {
        rig.store->clear(block.tenant);
        ASSERT_EQ(std::ranges::count(rig.store->records(), block.tenant, &BlockRecord::tenant), 0);
      } else if (dice < 20) {
        rig.store->wait_for_disk();
      } else if (dice < 150) {
        rig.pass(std::chrono::seconds(1));
      } else if (dice < 250 || rig.store->find(block.name) == nullptr) {
        rig.try_put(block);
      } else if (SlotLease slot = rig.store->fetch(block.name)) {
        leases[random() % 3] = {block.name, std::move(slot)};
      }
      for (const auto& [index, lease] : leases) {
        if (rig.store->state(lease.first, lease.second) != BlockStore::Fetch::ready) continue;
        ASSERT_TRUE(std::ranges::equal(rig.slot(lease.second.id()), rig.bytes_of(lease.first)));
      }
      mirror.apply(rig.store->take_changes());
      ASSERT_EQ(mirror.in_memory, Mirror::of(*rig.store).in_memory);
    }
    leases.clear();
    rig.store->wait_for_disk();
    const StoreCounts counts = rig.store->counts();
    EXPECT_EQ(counts.slots.pinned, 0);
    EXPECT_EQ(counts.slots.cached, counts.memory.blocks);
    EXPECT_EQ(rig.errors().total(), 0) << rig.errors().last;

    rig.restart();
    EXPECT_EQ(rig.hits(forest), counts.disk.blocks);
    rig.store->clear(std::nullopt);
    rig.put(chain_of("every slot is still there", 14));
    EXPECT_EQ(rig.store->counts().disk.blocks, 14);
  }
}

TEST(StoreProperty, AWorkersPoolHoldsTheMostRecentlyReleasedBlocks) {
  std::mt19937_64 random(1);
  const Chain forest = random_forest(random);
  constexpr int32_t capacity = 10;
  BlockPool pool(capacity);
  Chain cached;  // least recently released first
  std::map<size_t, BlockLease> pinned;
  for (int32_t step = 0; step < 5000; ++step) {
    const size_t index = random() % forest.size();
    const BlockRecord& block = forest[index];
    if (pinned.erase(index) > 0) {
      cached.push_back(block);
    } else if (pinned.size() >= capacity / 2) {
      continue;
    } else if (std::erase(cached, block) > 0) {
      pinned[index] = pool.acquire(block.name);
    } else {
      if (cached.size() + pinned.size() == capacity) cached.erase(cached.begin());
      pool.publish(pinned[index] = pool.allocate(), block);
    }
    ASSERT_EQ(pool.counts().pinned, pinned.size());
    ASSERT_EQ(pool.counts().cached, cached.size());
    for (const BlockRecord& held : cached) ASSERT_TRUE(pool.holds(held.name));
  }
}

}  // namespace
}  // namespace troupe::test
