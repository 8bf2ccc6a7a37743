// The store's side of tools/bench/disk.py, which says what is measured.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>
#include <iostream>
#include <random>
#include <semaphore>

#include "kv/block_checksum.hpp"
#include "kv/store/store_loan.hpp"

namespace troupe {
namespace {

constexpr BlockFormat format{.block_bytes = 720 * KiB};  // SmolLM2-135M's
constexpr uint64_t memory_bytes = 256 * format.block_bytes;

std::vector<Digest> keys_of(uint64_t count) {
  std::vector<Digest> keys(count);
  for (uint64_t i = 0; i < count; ++i) keys[i] = sha256(std::to_string(i));
  return keys;
}

StoreFolder folder_in(const std::filesystem::path& root) {
  auto folder = StoreFolder::take(root);
  return std::move(*folder);
}

struct Store {
  Store(const std::filesystem::path& root, int map_flags)
      : memory(static_cast<std::byte*>(
                   mmap(nullptr, memory_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | map_flags, -1, 0)),
               memory_bytes),
        blocks({format, memory},
               std::make_unique<DiskTier>(folder_in(root), format,
                                          DiskOptions{.budget_bytes = 1024 * GiB, .wake = [this] { woken.release(); }}),
               now) {}

  const WallTime now{std::chrono::hours(1)};
  std::counting_semaphore<> woken{0};
  std::span<std::byte> memory;
  BlockStore blocks;
};

void fill(const std::filesystem::path& root, int32_t count) {
  Store store(root, 0);
  std::mt19937_64 random(1);
  const auto keys = keys_of(count);
  for (int32_t i = 0; i < count; ++i) {
    if (store.blocks.counts().unwritten >= 64) store.blocks.wait_for_disk();
    SlotLease slot = store.blocks.allocate();
    const auto bytes = store.memory.subspan(slot.id() * format.block_bytes, format.block_bytes);
    std::generate_n(reinterpret_cast<uint64_t*>(bytes.data()), bytes.size() / sizeof(uint64_t), std::ref(random));
    store.blocks.insert(std::move(slot), record_of(keys, i, 0, 0), block_checksum(bytes));
  }
  while (!store.blocks.flush()) store.blocks.wait_for_disk();
  const SegmentShape shape = SegmentShape::within(GiB, format.block_bytes);
  std::cout << shape.slot_offset(0) << ' ' << format.block_bytes << ' ' << DiskQueue::depth << '\n';
}

// Lends the whole chain part by part, as a request would have it.
void read(const std::filesystem::path& root, int32_t count) {
  Store store(root, MAP_POPULATE);
  const KvLayout layout{.groups = {{}}};
  const auto keys = keys_of(count);
  const Time begun = Clock::now();
  for (int32_t first = 0; first < count;) {
    StoreLoan loan(store.blocks, layout, first, {keys.begin() + first, keys.end()});
    while (loan.advance() != StoreLoan::Stage::ready) {
      loan.read_ahead();
      store.woken.acquire();
      store.blocks.advance(store.now);
    }
    const StoreLoan::Offer offer = loan.offer();
    TROUPE_ASSERT(offer.disk_tokens > 0 && offer.disk_tokens == offer.kv.tokens - first * block_tokens);
    loan.read_ahead();
    first = offer.kv.tokens / block_tokens;
  }
  const DiskAccess access = store.blocks.disk()->queue().access();
  std::cout << count * format.block_bytes / to_seconds(Clock::now() - begun) << ' ' << access.direct << ' '
            << access.io_uring << '\n';
}

// Only the tables are written: the blocks are holes, which read as zeros.
void write_tables(const std::filesystem::path& root, int32_t count) {
  constexpr int32_t conversation_blocks = 128;
  const StoreFolder folder = folder_in(root);
  const SegmentShape shape = SegmentShape::within(GiB, format.block_bytes);
  const uint64_t checksum = block_checksum(std::vector<std::byte>(format.block_bytes));
  const auto keys = keys_of(count);
  for (int32_t next = 0; next < count;) {
    const auto file = folder.segment_file(next / shape.slots);
    SlotRecords records;
    for (uint32_t slot = 0; slot < shape.slots && next < count; ++slot, ++next) {
      const int32_t place = next % conversation_blocks;
      const WallTime used{WallTime::duration(next)};
      const BlockRecord record = record_of(std::span(keys).subspan(next - place), place, 0, 0);
      records.emplace_back(slot, encode_record(format, {record, checksum, used, used}));
    }
    TROUPE_ASSERT(!create_segment(file, format, shape) && !write_records(file, records));
  }
  syncfs(Descriptor(folder.path(), O_RDONLY).number());
  for (const auto& [number, file] : folder.segment_files()) {
    posix_fadvise(Descriptor(file, O_RDONLY).number(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

void rebuild(const std::filesystem::path& root, int32_t count) {
  const Time begun = Clock::now();
  const Store store(root, 0);
  const double seconds = to_seconds(Clock::now() - begun);
  TROUPE_ASSERT(std::cmp_equal(store.blocks.counts().blocks, count));
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << seconds << ' ' << usage.ru_maxrss * KiB << '\n';
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  using namespace troupe;
  const std::map<std::string, void (*)(const std::filesystem::path&, int32_t)> commands{
      {"fill", fill}, {"read", read}, {"tables", write_tables}, {"rebuild", rebuild}};
  if (argc != 4 || !commands.contains(argv[1])) {
    std::cerr << "Usage: troupe_disk_bench fill|read|tables|rebuild FOLDER BLOCKS\n";
    return 2;
  }
  commands.at(argv[1])(argv[2], std::stoi(argv[3]));
}
