#pragma once

#include <algorithm>

#include "kv/block_checksum.hpp"
#include "kv/store/store_loan.hpp"
#include "tests/support/files.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {

using Chain = std::vector<BlockRecord>;

inline Chain chain_of(const std::string& name, int32_t blocks, uint64_t tenant = 0, int32_t group = 0) {
  std::vector<Digest> keys;
  Chain chain;
  for (int32_t block = 0; block < blocks; ++block) {
    keys.push_back(sha256(concat(name, '/', block)));
    chain.push_back(record_of(keys, block, group, tenant));
  }
  return chain;
}

inline std::vector<Digest> keys_of(const Chain& chain) {
  std::vector<Digest> keys;
  for (const BlockRecord& block : chain) keys.push_back(block.name.key);
  return keys;
}

// A store on a real folder, in virtual time. A block's bytes follow from its name.
struct StoreRig {
  struct Settings {
    int32_t memory_blocks = 8;
    uint64_t disk_bytes = MiB;
    uint64_t block_bytes = 4 * KiB;
    std::string model = "model";
    std::chrono::seconds max_age{};
    DiskAccess access;
  };

  // For up to 16 blocks: a header, a table and the slots.
  static constexpr uint64_t disk_for(int32_t blocks) { return (2 + blocks) * 4 * KiB; }

  explicit StoreRig(Settings chosen) : settings(std::move(chosen)) { start(); }

  // Stops without flushing, as a killed store does.
  void start() {
    store.reset();
    pages.assign(divide_up<uint64_t>(settings.memory_blocks * settings.block_bytes, sizeof(Page)), {});
    memory = std::as_writable_bytes(std::span(pages)).first(settings.memory_blocks * settings.block_bytes);
    const BlockFormat format{sha256(settings.model), settings.block_bytes};
    std::unique_ptr<DiskTier> disk;
    if (settings.disk_bytes > 0) {
      disk = std::make_unique<DiskTier>(must(StoreFolder::take(root())), format,
                                        DiskOptions{settings.disk_bytes, settings.access});
    }
    store.emplace(StoreOptions{format, memory, settings.max_age}, std::move(disk), now);
  }

  void restart() {
    while (!store->flush()) store->wait_for_disk();
    start();
  }

  void pass(std::chrono::seconds time) { store->advance(now += time); }

  std::vector<std::byte> bytes_of(const BlockName& name) const {
    std::vector<std::byte> bytes(settings.block_bytes, static_cast<std::byte>(name.group));
    std::ranges::copy(std::as_bytes(std::span(name.key)), bytes.begin());
    std::ranges::copy(std::as_bytes(std::span(name.key)), bytes.end() - sizeof name.key);
    return bytes;
  }
  std::span<std::byte> slot(BlockId id) const {
    return memory.subspan(id * settings.block_bytes, settings.block_bytes);
  }

  bool try_put(const BlockRecord& block) {
    SlotLease lease = store->allocate();
    if (!lease) return false;
    const auto bytes = bytes_of(block.name);
    std::ranges::copy(bytes, slot(lease.id()).begin());
    store->insert(std::move(lease), block, block_checksum(bytes));
    return true;
  }

  void put(const Chain& blocks) {
    for (const BlockRecord& block : blocks) {
      EXPECT_TRUE(try_put(block));
      store->wait_for_disk();
    }
  }

  // Whether the store gave the block; wrong bytes fail the test.
  bool get(const BlockRecord& block) {
    if (store->find(block.name) == nullptr) return false;
    const SlotLease lease = store->fetch(block.name);
    store->wait_for_disk();
    if (store->state(block.name, lease) != BlockStore::Fetch::ready) return false;
    EXPECT_TRUE(std::ranges::equal(slot(lease.id()), bytes_of(block.name)));
    store->hit(block.name);
    return true;
  }

  int64_t hits(const Chain& blocks) {
    return std::ranges::count_if(blocks, [&](const BlockRecord& block) { return get(block); });
  }

  // One character for each block: # if it is held.
  std::string held(const Chain& blocks) const {
    std::string marks;
    for (const BlockRecord& block : blocks) marks += store->find(block.name) == nullptr ? '.' : '#';
    return marks;
  }

  std::filesystem::path root() const { return folder.path() / "kv"; }
  std::filesystem::path segment(int32_t number) const { return root() / "0" / concat(number, ".segment"); }
  const DiskErrors& errors() const { return store->disk()->errors(); }

  uint64_t file_bytes() const {
    uint64_t bytes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
      if (entry.is_regular_file()) bytes += entry.file_size();
    }
    return bytes;
  }

  struct alignas(disk_page_bytes) Page {
    std::array<std::byte, disk_page_bytes> bytes;
  };

  Settings settings;
  TempFolder folder;
  WallTime now{std::chrono::hours(500'000)};
  std::vector<Page> pages;
  std::span<std::byte> memory;
  std::optional<BlockStore> store;
};

}  // namespace troupe::test
