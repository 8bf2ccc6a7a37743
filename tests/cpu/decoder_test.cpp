#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "model/model.hpp"
#include "tests/cpu/random_tensor.hpp"

namespace troupe::test {
namespace {

using Logits = std::vector<float>;

constexpr StepLimits limits{.tokens = 640, .samples = 640};
constexpr int32_t sequence_tokens = 560;  // more than two segments of attention
constexpr int32_t pool_blocks = 400;

// No size is a multiple of a tile, and the layers fall into three KV groups.
ModelConfig awkward_config() {
  return {.vocab_size = 77,
          .hidden_size = 45,
          .mlp_size = 53,
          .heads = 6,
          .kv_heads = 2,
          .head_dim = 20,
          .layer_windows = {0, 70, 300},
          .norm_epsilon = 1e-5F,
          .qkv_bias = true,
          .attention_output_bias = true,
          .mlp_bias = true,
          .qk_norm = true};
}

struct RandomWeights final : WeightSource {
  std::map<std::string, RandomTensor> tensors;

  explicit RandomWeights(const ModelConfig& config) {
    std::mt19937 random(3);
    for (const TensorSpec& spec : tensor_specs(config)) {
      const bool norm = spec.name.ends_with("norm.weight");
      tensors.emplace(spec.name, RandomTensor(spec.shape, random, 0.3F, norm ? 1 : 0));
    }
  }

  Result<HostTensor> tensor(const std::string& name) const override {
    if (!tensors.contains(name)) return not_found("no tensor ", name);
    return tensors.at(name).host();
  }
};

struct Sequence {
  std::vector<TokenId> tokens;
  std::vector<std::vector<BlockId>> tables;
  int32_t computed = 0;
  std::map<int32_t, Logits> logits;  // by position
};

// A model whose pool starts as NaN, and hands out its blocks in a random order.
class Runner {
 public:
  Runner(std::unique_ptr<Device> device, uint32_t seed, const ModelConfig& config = awkward_config())
      : config_(config),
        kv_(kv_layout(config)),
        device_(std::move(device)),
        model_(must(load_model(config, RandomWeights(config), *device_, limits))),
        pool_(poisoned_pool(pool_blocks * kv_.block_bytes())),
        free_(pool_blocks),
        random_(seed) {
    model_->attach_kv(pool_);
    std::iota(free_.begin(), free_.end(), 0);
    std::ranges::shuffle(free_, random_);
  }

  int32_t up_to(int32_t most) { return 1 + static_cast<int32_t>(random_() % most); }

  Sequence sequence(uint32_t text) const {
    std::mt19937 random(text);
    Sequence made{.tables = std::vector<std::vector<BlockId>>(kv_.groups.size())};
    for (int32_t i = 0; i < sequence_tokens; ++i) made.tokens.push_back(random() % config_.vocab_size);
    return made;
  }

  // Advances each sequence by its number of tokens, and keeps the logits of one position in `sample_every`.
  void step(const std::vector<std::pair<Sequence*, int32_t>>& work, int32_t sample_every = 1) {
    StepBatch batch;
    std::vector<Logits*> destinations;
    for (const auto& [sequence, wanted] : work) {
      const int32_t count = std::min(wanted, sequence_tokens - sequence->computed);
      if (count == 0) continue;
      batch.spans.push_back({sequence->computed, count, tables_for(*sequence, count)});
      for (int32_t i = 0; i < count; ++i, ++sequence->computed) {
        if (up_to(sample_every) == 1) {
          batch.samples.push_back({.row = static_cast<int32_t>(batch.tokens.size()), .params = params_});
          destinations.push_back(&sequence->logits[sequence->computed]);
        }
        batch.tokens.push_back(sequence->tokens[sequence->computed]);
      }
    }
    ASSERT_EQ(model_->run(batch).size(), destinations.size());
    const Logits logits = model_->last_logits();
    for (size_t i = 0; i < destinations.size(); ++i) {
      destinations[i]->assign(&logits[i * config_.vocab_size], logits.data() + (i + 1) * config_.vocab_size);
    }
  }

 private:
  std::vector<std::vector<BlockId>> tables_for(Sequence& sequence, int32_t count) {
    for (auto& table : sequence.tables) {
      for (; std::ssize(table) * block_tokens < sequence.computed + count; free_.pop_back()) {
        table.push_back(free_.back());
      }
    }
    auto tables = sequence.tables;
    for (size_t group = 0; group < tables.size(); ++group) {
      std::fill_n(tables[group].begin(), kv_.groups[group].first_needed_block(sequence.computed), no_block);
    }
    return tables;
  }

  ModelConfig config_;
  KvLayout kv_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Model> model_;
  std::vector<std::byte> pool_;
  std::vector<BlockId> free_;
  std::mt19937 random_;
  std::shared_ptr<const SamplingParams> params_ = std::make_shared<SamplingParams>();
};

class Invariance : public OnEachInstructionSet {
 protected:
  // What one thread gives for the whole text, alone and in one step.
  static Sequence alone(uint32_t text) {
    Runner runner(make_device(1), 0);
    Sequence sequence = runner.sequence(text);
    runner.step({{&sequence, sequence_tokens}});
    return sequence;
  }

  static void expect_same(const Sequence& actual, const Sequence& expected) {
    ASSERT_GT(actual.logits.size(), 10U);
    for (const auto& [position, logits] : actual.logits) {
      ASSERT_TRUE(std::isfinite(logits[0]));
      ASSERT_EQ(logits, expected.logits.at(position)) << "at position " << position;
    }
  }
};

TEST_P(Invariance, ChunkingAndThreadsChangeNoBit) {
  const Sequence expected = alone(1);
  for (const int32_t threads : {1, 2, 3}) {
    for (const int32_t largest_chunk : {1, 9, 200}) {
      SCOPED_TRACE(concat(threads, " threads, chunks of up to ", largest_chunk));
      Runner runner(make_device(threads), threads * largest_chunk);
      Sequence sequence = runner.sequence(1);
      while (sequence.computed < sequence_tokens) runner.step({{&sequence, runner.up_to(largest_chunk)}}, threads);
      expect_same(sequence, expected);
    }
  }
}

TEST_P(Invariance, ACrowdChangesNoBit) {
  Runner runner(make_device(2), 5);
  std::vector<Sequence> crowd{runner.sequence(1), runner.sequence(2), runner.sequence(3), runner.sequence(4)};
  while (crowd[3].computed < sequence_tokens) {
    runner.step({{&crowd[0], 1}, {&crowd[1], runner.up_to(60)}, {&crowd[2], 3}, {&crowd[3], runner.up_to(9)}}, 3);
  }
  for (uint32_t i = 0; i < crowd.size(); ++i) expect_same(crowd[i], alone(i + 1));
}

TEST_P(Invariance, SpansOfOneStepMayShareFullBlocks) {
  Runner runner(make_device(2), 6);
  Sequence first = runner.sequence(1);
  runner.step({{&first, 9 * block_tokens}});
  Sequence second = first;
  while (second.computed < sequence_tokens) runner.step({{&first, 17}, {&second, 40}});
  const Sequence expected = alone(1);
  expect_same(first, expected);
  expect_same(second, expected);
}

TEST_P(Invariance, TokensThatWereRolledBackLeaveNoTrace) {
  Runner runner(make_device(2), 7);
  Sequence sequence = runner.sequence(1);
  const std::vector<TokenId> right = sequence.tokens;
  const std::vector<TokenId> wrong = runner.sequence(2).tokens;
  while (sequence.computed < sequence_tokens) {
    const int32_t accepted = std::min(sequence_tokens, sequence.computed + runner.up_to(8));
    sequence.tokens = wrong;
    std::copy_n(right.begin(), accepted, sequence.tokens.begin());
    runner.step({{&sequence, 8}});
    sequence.computed = accepted;
  }
  expect_same(sequence, alone(1));
}

TROUPE_ON_EACH_INSTRUCTION_SET(Invariance);

Status load(const ModelConfig& config, const RandomWeights& weights) {
  const auto device = must(make_cpu_device({}));
  TROUPE_TRY(load_model(config, weights, *device, limits));
  return {};
}

TEST(LoadModel, NamesEachTensorThatIsMissingOrMisshapen) {
  const ModelConfig config = awkward_config();
  const RandomWeights complete(config);
  for (const TensorSpec& spec : tensor_specs(config)) {
    RandomWeights weights = complete;
    weights.tensors.at(spec.name).shape.back() += 1;
    EXPECT_THAT(load(config, weights), FailsWith(spec.name + " has shape"));
    weights.tensors.erase(spec.name);
    EXPECT_THAT(load(config, weights), FailsWith(spec.name));
  }
}

TEST(LoadModel, RefusesShapesThatItCannotCompute) {
  const auto load_with = [](int32_t ModelConfig::* field, int32_t value) {
    ModelConfig config = awkward_config();
    config.*field = value;
    return load(config, RandomWeights(config));
  };
  EXPECT_THAT(load_with(&ModelConfig::head_dim, 21), FailsWith("even"));
  EXPECT_THAT(load_with(&ModelConfig::head_dim, 514), FailsWith("at most 512"));
  EXPECT_THAT(load_with(&ModelConfig::kv_heads, 4), FailsWith("cannot share"));
  EXPECT_THAT(load_with(&ModelConfig::kv_heads, 0), FailsWith("at least 1"));
}

TEST(KvLayout, GroupsHaveOneWindowAndEquallyManyLayers) {
  const KvLayout layout = kv_layout({.layer_windows = {8, 8, 0, 8, 8, 0}});
  using testing::ElementsAre;
  using testing::FieldsAre;
  EXPECT_THAT(layout.groups, ElementsAre(FieldsAre(ElementsAre(2, 5), 0), FieldsAre(ElementsAre(0, 1), 8),
                                         FieldsAre(ElementsAre(3, 4), 8)));
}

TEST(DescribeMaths, ChangesWithTheMathsAndNothingElse) {
  const auto describe = [](void (*change)(ModelConfig&)) {
    ModelConfig config = awkward_config();
    change(config);
    return describe_maths(config);
  };
  const std::string original = describe_maths(awkward_config());
  EXPECT_NE(describe([](ModelConfig& c) { c.rope.theta += 1e-9; }), original);
  EXPECT_NE(describe([](ModelConfig& c) { c.rope.kind = RopeKind::yarn; }), original);
  EXPECT_NE(describe([](ModelConfig& c) { c.layer_windows = {0, 703, 0}; }), original);
  EXPECT_NE(describe([](ModelConfig& c) { c.norm_epsilon = 1e-6F; }), original);
  EXPECT_EQ(describe([](ModelConfig& c) { c.end_tokens = {2}; }), original);
}

}  // namespace
}  // namespace troupe::test
