#include "model/files/checkpoint.hpp"

#include <random>
#include <thread>

#include "base/clock.hpp"
#include "kv/block_key.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/fingerprint.hpp"
#include "model/files/random_checkpoint.hpp"
#include "tests/model/fixtures.hpp"
#include "tests/support/files.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class CheckpointFiles : public testing::Test {
 protected:
  Result<Checkpoint> open() const { return Checkpoint::open(folder); }
  Result<Checkpoint> open_bytes(std::string_view bytes) const {
    write_file(weights, bytes);
    return open();
  }
  std::vector<fs::path> write_shards() const {
    must(write_random_checkpoint(family_folder("llama2") / "config.json", folder, {.max_shard_bytes = 20'000}));
    return must(open()).files();
  }
  Digest fingerprint() const { return must(weights_fingerprint(must(open()))); }

  // A sum is remembered only once the file's time is safely in the past.
  fs::path remembered_record() const {
    const fs::path records = cache / "troupe" / "file-sums";
    for (const Time end = Clock::now() + std::chrono::seconds(20); !fs::exists(records) && Clock::now() < end;) {
      fingerprint();
      std::this_thread::yield();
    }
    return *fs::directory_iterator(records);
  }

  TempFolder temp;
  fs::path folder = temp.path() / "model";
  fs::path weights = folder / "model.safetensors";
  fs::path cache = temp.path() / "cache";
  ScopedEnvironment environment{{{"XDG_CACHE_HOME", cache}}};
};

TEST_F(CheckpointFiles, K2AMissingOrShortShardIsNamed) {
  const fs::path shard = write_shards().at(1);
  for (const uint64_t size : {fs::file_size(shard) - 1, 100UL, 7UL, 0UL}) {
    fs::resize_file(shard, size);
    EXPECT_THAT(open(), FailsWith(shard.string() + " is cut short"));
  }
  fs::remove(shard);
  EXPECT_THAT(open(), FailsWith(shard.string() + ": No such file"));
  fs::create_symlink("gone", shard);
  EXPECT_THAT(open(), FailsWith(shard.string() + ": No such file"));
}

TEST_F(CheckpointFiles, TheIndexMustAgreeWithItsShards) {
  const std::vector<fs::path> shards = write_shards();
  const fs::path index = folder / "model.safetensors.index.json";
  edit_file(index, "lm_head.weight", "lm_head.weighs");
  EXPECT_THAT(open(), FailsWith("lacks lm_head.weighs"));
  write_file(shards[1], read_file(shards[0]));
  EXPECT_THAT(open(), FailsWith("is in both"));
  edit_file(index, "\"model-", "\"../model/model-");
  EXPECT_THAT(open(), FailsWith("beside the index"));
}

TEST_F(CheckpointFiles, WhatStandsInForWeightsIsNamed) {
  EXPECT_THAT(open(), FailsWith("no model folder"));
  write_file(folder / "training_args.bin", "");
  EXPECT_THAT(open(), FailsWith("has no model.safetensors"));
  write_file(folder / "pytorch_model.bin", "");
  EXPECT_THAT(open(), FailsWith("cannot read pytorch_model.bin"));
  EXPECT_THAT(open_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"), FailsWith("git lfs pull"));
  EXPECT_THAT(open_bytes("<!DOCTYPE html>"), FailsWith("is not a safetensors file"));
}

TEST_F(CheckpointFiles, HeadersAreCheckedAgainstTheData) {
  const auto open_tensor = [&](std::string_view shape, std::string_view offsets, size_t data_bytes) {
    return open_bytes(safetensors_bytes(
        concat(R"({"t": {"dtype": "F32", "shape": )", shape, R"(, "data_offsets": )", offsets, "}}"), data_bytes));
  };
  EXPECT_THAT(must(must(open_tensor("[2, 3]", "[0, 24]", 24)).tensor("t")).shape, testing::ElementsAre(2, 3));
  EXPECT_THAT(open_tensor("[2, 4]", "[0, 24]", 24), FailsWith("`t.shape`"));
  EXPECT_THAT(open_tensor("[-2, -3]", "[0, 24]", 24), FailsWith("`t.shape`"));
  EXPECT_THAT(open_tensor("[4611686018427387910]", "[0, 24]", 24), FailsWith("`t.shape`"));  // 24 modulo 2^64
  EXPECT_THAT(open_tensor("[6]", "[24, 0]", 24), FailsWith("`t.data_offsets`"));
  EXPECT_THAT(open_tensor("[6]", "[18446744073709551592, 0]", 24), FailsWith("`t.data_offsets`"));
  EXPECT_THAT(open_tensor("[6]", "[4, 28]", 28), FailsWith("gap or overlap"));
  EXPECT_THAT(open_tensor("[6]", "[0, 24]", 25), FailsWith("after its last tensor"));
  const auto integers = open_bytes(safetensors_bytes(R"({"t":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}})", 2));
  EXPECT_THAT(integers->tensor("t"), FailsWith("t is U8"));
}

TEST_F(CheckpointFiles, ADamagedHeaderNeverPassesForTheModel) {
  const ModelConfig config = must(read_model_config(family_folder("qwen3")));
  const std::string original = read_file(family_folder("qwen3") / "model.safetensors");
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  const size_t first = original.find("\"lm_head");
  const size_t last = original.find("]}}");
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes = original;
    const size_t at = first + random() % (last - first);
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8));
    const Result<Checkpoint> checkpoint = open_bytes(bytes);
    EXPECT_FALSE(checkpoint && checkpoint->check(config)) << bytes.substr(at - 20, 40);
  }
}

TEST_F(CheckpointFiles, CheckNamesTheTensorThatDoesNotFitTheConfig) {
  const Checkpoint checkpoint = must(Checkpoint::open(family_folder("llama2")));
  ModelConfig config = must(read_model_config(family_folder("llama2")));
  config.layer_windows.push_back(0);
  EXPECT_THAT(checkpoint.check(config), FailsWith("lack model.layers.2."));
  config.vocab_size = 70;
  EXPECT_THAT(checkpoint.check(config), FailsWith("has shape [67, 32], but the config implies [70, 32]"));
}

TEST_F(CheckpointFiles, FingerprintFollowsContentsAndNotPlace) {
  copy_family("llama2", folder);
  const Digest before = fingerprint();
  EXPECT_EQ(must(weights_fingerprint(must(Checkpoint::open(family_folder("llama2"))))), before);
  fs::remove_all(cache);
  remembered_record();
  const auto modified_at = fs::last_write_time(weights);
  std::string bytes = read_file(weights);
  ++bytes.back();
  write_file(weights, bytes);
  fs::last_write_time(weights, modified_at);
  EXPECT_NE(fingerprint(), before);
}

TEST_F(CheckpointFiles, FingerprintKeepsTheShardsInOrderWhicheverAreRemembered) {
  const std::vector<fs::path> shards = write_shards();
  ASSERT_GT(shards.size(), 1U);
  std::string sums = "troupe weights 1\n";
  for (const fs::path& shard : shards) sums += to_hex(sha256(read_file(shard))) + "\n";
  EXPECT_EQ(fingerprint(), sha256(sums));
  fs::remove(remembered_record());
  EXPECT_EQ(fingerprint(), sha256(sums));
}

TEST_F(CheckpointFiles, FingerprintUsesItsRecordAndSurvivesABadOne) {
  copy_family("llama2", folder);
  const Digest expected = fingerprint();
  const fs::path record = remembered_record();
  edit_file(record, to_hex(sha256(read_file(weights))), std::string(64, 'a'));
  EXPECT_NE(fingerprint(), expected);
  fs::resize_file(record, fs::file_size(record) - 1);
  EXPECT_EQ(fingerprint(), expected);
  fs::remove_all(cache);
  write_file(cache, "a file where the folder should be");
  EXPECT_EQ(fingerprint(), expected);
}

TEST_F(CheckpointFiles, FingerprintTakesAHubBlobsSumFromItsName) {
  copy_family("llama2", folder);
  const Digest expected = fingerprint();
  const fs::path blob = temp.path() / "models--a--b" / "blobs" / to_hex(sha256(read_file(weights)));
  fs::create_directories(blob.parent_path());
  fs::create_symlink(family_folder("qwen3") / "model.safetensors", blob);  // other bytes, to show that none are read
  fs::remove(weights);
  fs::create_symlink(blob, weights);
  EXPECT_EQ(fingerprint(), expected);
}

}  // namespace
}  // namespace troupe::test
