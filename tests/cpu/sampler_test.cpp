#include "cpu/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "cpu/instruction_sets.hpp"
#include "tests/cpu/random_tensor.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

// Each token's probability, by sorting the whole vocabulary.
std::vector<double> reference_distribution(const std::vector<float>& logits, const SamplingParams& params) {
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](TokenId a, TokenId b) { return logits[a] > logits[b]; });
  if (params.top_k > 0 && params.top_k < std::ssize(order)) order.resize(params.top_k);
  const auto weight = [&](TokenId token) {
    return std::exp((double{logits[token]} - logits[order[0]]) / params.temperature);
  };
  double total = 0;
  for (const TokenId token : order) total += weight(token);

  std::vector<double> probabilities(logits.size());
  double kept = 0;
  for (const TokenId token : order) {
    if ((params.top_p < 1 && kept >= params.top_p * total) || weight(token) < params.min_p) break;
    kept += probabilities[token] = weight(token);
  }
  for (double& probability : probabilities) probability /= kept;
  return probabilities;
}

class Sampling : public OnEachInstructionSet {
 protected:
  static cpu::Sampler make_sampler(const std::vector<float>& logits) {
    return {cpu::kernels_for(GetParam()), static_cast<int32_t>(logits.size())};
  }

  static SampledToken sample(const std::vector<float>& logits, const SamplingParams& params,
                             SampleRequest request = {}) {
    request.params = std::make_shared<SamplingParams>(params);
    return make_sampler(logits).sample(logits.data(), request);
  }

  static std::vector<TokenId> draws(const std::vector<float>& logits, const SamplingParams& params, int32_t count,
                                    SampleRequest request = {}) {
    cpu::Sampler sampler = make_sampler(logits);
    request.params = std::make_shared<SamplingParams>(params);
    std::vector<TokenId> tokens;
    for (; request.position < count; ++request.position) tokens.push_back(sampler.sample(logits.data(), request).token);
    return tokens;
  }

  static std::set<TokenId> outcomes(const std::vector<float>& logits, const SamplingParams& params,
                                    const SampleRequest& request = {}) {
    const std::vector<TokenId> tokens = draws(logits, params, 200, request);
    return {tokens.begin(), tokens.end()};
  }
};

const std::vector<SamplingParams> option_sets = {{},
                                                 {.temperature = 0.4F},
                                                 {.temperature = 3, .top_k = 5},
                                                 {.top_k = 300},
                                                 {.top_p = 0.83F},
                                                 {.min_p = 0.07F},
                                                 {.temperature = 1.5F, .top_p = 0.9F, .top_k = 40, .min_p = 0.3F}};

TEST_P(Sampling, FrequenciesFollowTheDistribution) {
  constexpr int32_t count = 10000;
  const std::vector<float> logits{0.5F, -1, 2, 0, 1.5F, -3, 1, 0.2F};
  for (const SamplingParams& params : option_sets) {
    const std::vector<TokenId> tokens = draws(logits, params, count);
    const std::vector<double> expected = reference_distribution(logits, params);
    for (TokenId token = 0; token < std::ssize(logits); ++token) {
      const double p = expected[token];
      EXPECT_NEAR(std::ranges::count(tokens, token), p * count, 4.5 * std::sqrt(count * p * (1 - p))) << token;
    }
  }
}

// These logits are coarse, so every cut falls among ties.
TEST_P(Sampling, EachDrawInvertsTheReferenceDistribution) {
  std::mt19937 random(1);
  for (const int32_t vocab_size : {1, 255, 257, 50001}) {
    const std::vector<float> logits = RandomTensor({vocab_size}, random, 9).values;
    for (const SamplingParams& params : option_sets) {
      const std::vector<double> expected = reference_distribution(logits, params);
      std::vector<double> cumulative(vocab_size);
      std::partial_sum(expected.begin(), expected.end(), cumulative.begin());
      int32_t position = 0;
      for (const TokenId token : draws(logits, params, 30)) {
        ASSERT_GT(expected.at(token), 0);
        ASSERT_NEAR(cpu::uniform_draw(params.seed, position++), cumulative[token] - expected[token] / 2,
                    expected[token] / 2 + 1e-5);
      }
    }
  }
}

TEST_P(Sampling, RandomnessComesFromSeedAndPositionAlone) {
  const std::vector<float> flat(1000);
  const std::vector<TokenId> tokens = draws(flat, {.seed = 1}, 20);
  EXPECT_EQ(sample(flat, {.seed = 1}, {.row = 9, .position = 13}).token, tokens[13]);
  const std::vector<TokenId> others = draws(flat, {.seed = 2}, 20);
  EXPECT_LT(std::ranges::count_if(others, [&](TokenId token) { return std::ranges::count(tokens, token) > 0; }), 4);
}

TEST_P(Sampling, TiesGoToTheLowestIds) {
  const std::vector<float> logits{0, 3, 3, -9, 3, 3};
  EXPECT_THAT(outcomes(logits, {.temperature = 0}), ElementsAre(1));
  EXPECT_THAT(outcomes(logits, {.top_k = 3}), ElementsAre(1, 2, 4));
  EXPECT_THAT(outcomes(logits, {.top_p = 0.4F}), ElementsAre(1, 2));
}

TEST_P(Sampling, MaskOutranksBias) {
  const std::vector<float> logits(130);
  EXPECT_THAT(outcomes(logits, {.logit_bias = {{7, 100}}}), ElementsAre(7));
  EXPECT_THAT(outcomes(logits, {.logit_bias = {{7, INFINITY}, {1, -100}}}, {.mask = {0b1010, 0, 0b110}}),
              ElementsAre(3, 129));
}

TEST_P(Sampling, PenaltiesCountTheRightTokens) {
  // Token 0 is in the prompt, and token 1 was generated twice.
  const auto best = [](const std::vector<float>& logits, SamplingParams params) {
    params.temperature = 0;
    return sample(logits, params, {.history = {0, 1, 1, 1}, .prompt_tokens = 2}).token;
  };
  EXPECT_EQ(best({4, 0, 3.9F}, {.presence_penalty = 1, .frequency_penalty = 1}), 0);
  EXPECT_EQ(best({0, 4, 2.9F}, {.presence_penalty = 1}), 1);
  EXPECT_EQ(best({0, 4, 3.1F}, {.presence_penalty = 1}), 2);
  EXPECT_EQ(best({0, 4, 1.9F}, {.frequency_penalty = 1}), 1);
  EXPECT_EQ(best({0, 4, 2.1F}, {.frequency_penalty = 1}), 2);
  EXPECT_EQ(best({0, 4, 1.9F}, {.repetition_penalty = 2}), 1);
  EXPECT_EQ(best({4, 0, 2.1F}, {.repetition_penalty = 2}), 2);
  EXPECT_EQ(best({-1, -9, -1.9F}, {.repetition_penalty = 2}), 2);
}

TEST_P(Sampling, LogprobsAreTheModelsOwn) {
  const std::vector<float> logits{std::log(0.1F) + 50, std::log(0.3F) + 50, std::log(0.3F) + 50, std::log(0.3F) + 50};
  const SampledToken sampled = sample(logits, {.temperature = 0.1F, .logit_bias = {{0, 100}}, .top_logprobs = 2});
  EXPECT_EQ(sampled.token, 0);
  EXPECT_NEAR(sampled.logprob, std::log(0.1), 1e-5);
  const auto likeliest = testing::FloatNear(std::log(0.3F), 1e-5F);
  EXPECT_THAT(sampled.top, ElementsAre(testing::FieldsAre(1, likeliest), testing::FieldsAre(2, likeliest)));
  EXPECT_EQ(sample(logits, {.top_logprobs = 20}).top.back().token, 0);
  EXPECT_TRUE(sample(logits, {.top_logprobs = 0}).top.empty());
}

TEST_P(Sampling, ExtremeOptionsPickTheBest) {
  const std::vector<float> logits{1, NAN, 2, -INFINITY};
  for (const SamplingParams& params : std::vector<SamplingParams>{{.temperature = 1e-30F},
                                                                  {.temperature = 1e-45F},
                                                                  {.temperature = 1e-19F, .top_p = 0.5F},
                                                                  {.top_p = 0},
                                                                  {.top_p = 1e-30F},
                                                                  {.temperature = 1e30F, .top_k = 1},
                                                                  {.min_p = 1}}) {
    EXPECT_THAT(outcomes(logits, params), ElementsAre(2));
  }
}

TEST_P(Sampling, AnyNumbersGiveAnAllowedTokenAndFiniteLogprobs) {
  const std::vector<float> extremes{0, 1, -1, 0.5F, 1e-38F, 3e38F, -3e38F, INFINITY, -INFINITY, NAN};
  std::mt19937 random(2);
  const auto any = [&] { return extremes[random() % extremes.size()]; };
  for (int32_t trial = 0; trial < 5000; ++trial) {
    const SamplingParams params{
        any(), any(), trial % 6 - 1, any(), any(), any(), any(), {{1, any()}, {-1, 1}, {99, 1}}, random(), 3};
    const SampledToken sampled =
        sample({any(), any(), any(), any()}, params, {.history = {0, 2, 99}, .mask = {0b0110}});
    ASSERT_THAT(sampled.token, testing::AnyOf(1, 2)) << "trial " << trial;
    ASSERT_TRUE(std::isfinite(sampled.logprob));
    for (const TokenLogprob& entry : sampled.top) ASSERT_TRUE(std::isfinite(entry.logprob));
  }
}

TROUPE_ON_EACH_INSTRUCTION_SET(Sampling);

}  // namespace
}  // namespace troupe::test
