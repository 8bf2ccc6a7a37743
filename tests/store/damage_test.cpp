// C3 without a cluster: whatever happens to the files costs hits and is counted, and no wrong byte is served.

#include <sys/resource.h>

#include <csignal>
#include <random>

#include "tests/store/rig.hpp"
#include "tests/store/segment_input.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

void flip_bit(const fs::path& file, uint64_t offset) {
  std::string bytes = read_file(file);
  bytes.at(offset) ^= 4;
  write_file(file, bytes);
}

TEST(DiskDamage, C3CostsOnlyTheDamagedBlocks) {
  struct Damage {
    std::string name;
    std::function<void(const fs::path&)> apply;
    int64_t lost_while_running;
    int64_t lost_while_stopped;
  };
  // The first segment has 29 slots, which start at 12 KiB.
  const std::vector<Damage> damages{
      {"a flipped block", [](auto& file) { flip_bit(file, 12 * KiB + 5000); }, 1, 1},
      {"a flipped record", [](auto& file) { flip_bit(file, 4 * KiB + 200); }, 0, 1},
      {"a flipped header", [](auto& file) { flip_bit(file, 30); }, 0, 29},
      {"a cut in a block", [](auto& file) { fs::resize_file(file, 12 * KiB + 10 * 4 * KiB + 100); }, 19, 19},
      {"a cut in the table", [](auto& file) { fs::resize_file(file, 5 * KiB); }, 29, 29},
      {"an emptied file", [](auto& file) { fs::resize_file(file, 0); }, 29, 29},
      {"a deleted file", [](auto& file) { fs::remove(file); }, 29, -1},
      {"a deleted folder", [](auto& file) { fs::remove_all(file.parent_path().parent_path()); }, 40, -1}};
  for (const Damage& damage : damages) {
    for (const bool running : {true, false}) {
      const int64_t lost = running ? damage.lost_while_running : damage.lost_while_stopped;
      if (lost <= 0) continue;
      SCOPED_TRACE(concat(damage.name, running ? " while running" : " while stopped"));
      StoreRig rig({.memory_blocks = 2});
      const Chain chain = chain_of("a", 40);
      rig.put(chain);
      rig.restart();
      damage.apply(rig.segment(0));
      if (!running) rig.start();
      EXPECT_EQ(rig.hits(chain), 40 - lost);
      EXPECT_GT(rig.errors().total(), 0);

      rig.put(chain);
      rig.put(chain);
      EXPECT_EQ(rig.hits(chain), 40);
      EXPECT_LE(rig.file_bytes(), rig.settings.disk_bytes);
    }
  }
}

TEST(DiskDamage, C3ATornOverwriteIsAMissForBothBlocks) {
  StoreRig rig({.disk_bytes = StoreRig::disk_for(1)});
  const Chain both{chain_of("old", 1)[0], chain_of("new", 1)[0]};
  rig.put({both[0]});
  const std::string before = read_file(rig.segment(0));
  rig.put({both[1]});
  const std::string after = read_file(rig.segment(0));
  const size_t middle = before.size() - 2 * KiB;
  for (const std::string& torn :
       {before.substr(0, middle) + after.substr(middle), after.substr(0, middle) + before.substr(middle)}) {
    rig.store.reset();
    write_file(rig.segment(0), torn);
    rig.start();
    EXPECT_EQ(rig.hits(both), 0);
    EXPECT_EQ(rig.errors().damaged_records, 1);
  }
}

// Stands in for a full disk: no file can be written past this size.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  sighandler_t handler_;
};

TEST(DiskDamage, C3AFullDiskIsReusedAndNeverHoldsUpDeposits) {
  StoreRig rig({.memory_blocks = 2});
  rig.put(chain_of("old", 10));
  {
    const FileSizeLimit full(12 * KiB + 10 * 4 * KiB);
    rig.put(chain_of("refused", 1));
    EXPECT_EQ(rig.errors().writes, 1);
    rig.put(chain_of("new", 6));
    EXPECT_EQ(rig.hits(chain_of("new", 6)), 6);
    EXPECT_EQ(rig.held(chain_of("old", 10)), "####......");
  }
  {
    const FileSizeLimit failing(0);
    rig.put(chain_of("dropped", 50));
    EXPECT_EQ(rig.store->counts().slots.pinned, 0);
  }
  rig.pass(10s);
  rig.put(chain_of("later", 50));
  rig.restart();
  EXPECT_EQ(rig.hits(chain_of("later", 50)), 50);
}

TEST(SegmentReader, AnyBytesAreSafeToRead) {
  const std::string sound = sound_segment();
  ASSERT_EQ(read_and_check(resealed(sound)).blocks.size(), 3);
  std::mt19937_64 random(1);
  size_t found = 0;
  for (int32_t round = 0; round < 3000; ++round) {
    std::string bytes = sound;
    for (uint64_t edits = 1 + random() % 3; edits > 0; --edits) {
      const uint64_t start = random() % 4 == 0 ? 0 : SegmentShape::record_offset(random() % 2);
      bytes[start + random() % (random() % 2 == 0 ? 24 : segment_header_bytes)] = static_cast<char>(random());
    }
    if (random() % 8 == 0) bytes.resize(random() % bytes.size());
    found += read_and_check(resealed(bytes), sound.size() - random() % 300).blocks.size();
  }
  EXPECT_GT(found, 0);
}

}  // namespace
}  // namespace troupe::test
