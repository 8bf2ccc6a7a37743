// Times whole steps of a model with SmolLM2-135M's shape and random weights, beside this machine's ceilings.

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>

#include "base/units.hpp"
#include "cpu/arena.hpp"
#include "device/bf16.hpp"
#include "model/model.hpp"
#include "model/modules.hpp"
#include "model/random_weights.hpp"
#include "tools/bench/machine_limits.hpp"

namespace troupe::bench {
namespace {

constexpr int32_t chunk_tokens = 512;
constexpr int32_t pool_blocks = 320;
constexpr int32_t decode_steps = 32;
constexpr StepLimits limits{
    .tokens = chunk_tokens, .samples = 16, .spans = 16, .context_tokens = pool_blocks * block_tokens};

ModelConfig smollm2_shape() {
  return {.vocab_size = 49152,
          .hidden_size = 576,
          .mlp_size = 1536,
          .heads = 9,
          .kv_heads = 3,
          .head_dim = 64,
          .layer_windows = std::vector<int32_t>(30, 0),
          .norm_epsilon = 1e-5F,
          .tied_embeddings = true};
}

void fill_with_noise(std::span<std::byte> bytes) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.1F);
  std::vector<uint16_t> noise(100003);
  for (uint16_t& value : noise) value = narrow_to_bf16(normal(random));
  const size_t noise_bytes = noise.size() * sizeof(uint16_t);
  for (size_t at = 0; at < bytes.size(); at += noise_bytes) {
    std::memcpy(&bytes[at], noise.data(), std::min(noise_bytes, bytes.size() - at));
  }
}

struct Bench {
  const ModelConfig& config;
  Model& model;
  Ceilings ceilings;
  std::shared_ptr<const SamplingParams> params = std::make_shared<SamplingParams>();

  double head_weights() const { return 1.0 * config.vocab_size * config.hidden_size; }
  double layer_weights() const {
    return 1.0 * config.layers() * config.hidden_size *
           (2 * (config.heads + config.kv_heads) * config.head_dim + 3 * config.mlp_size);
  }

  // Each stream gets an equal part of the pool, and samples its last token.
  double step_seconds(int32_t streams, int32_t position, int32_t tokens) const {
    StepBatch batch;
    for (int32_t stream = 0; stream < streams; ++stream) {
      std::vector<BlockId> table(pool_blocks / streams);
      std::iota(table.begin(), table.end(), stream * (pool_blocks / streams));
      batch.spans.push_back({position, tokens, {table}});
      for (int32_t i = 0; i < tokens; ++i)
        batch.tokens.push_back((position + i + 97 * stream) * 31 % config.vocab_size);
      batch.samples.push_back({.row = (stream + 1) * tokens - 1, .position = position + tokens, .params = params});
    }
    const Time start = Clock::now();
    const bool ran = static_cast<bool>(model.run(batch));
    TROUPE_ASSERT(ran);
    return to_seconds(Clock::now() - start);
  }

  void prefill(int32_t tokens) const {
    double seconds = 0;
    for (int32_t position = 0; position < tokens; position += chunk_tokens) {
      seconds += step_seconds(1, position, std::min(chunk_tokens, tokens - position));
    }
    const double attention = 1.0 * config.heads * config.head_dim * tokens * (tokens + 1);
    const double whole_layer = layer_weights() / config.layers() * tokens + attention;
    // Past the last layer's keys and values, only the sampled row is computed.
    const double last_layer =
        1.0 * config.hidden_size * (config.heads + 2 * config.kv_heads) * config.head_dim * tokens;
    const double flops = 2 * ((config.layers() - 1) * whole_layer + last_layer + head_weights());
    std::printf("prefill, %4d tokens          %7.0f tokens/s  %3.0f%% of arithmetic\n", tokens, tokens / seconds,
                100 * flops / seconds / ceilings.bf16_flops_per_second);
  }

  // Reports the median step.
  void decode(int32_t streams, int32_t context) const {
    std::vector<double> steps(decode_steps);
    for (int32_t i = 0; i < decode_steps; ++i) steps[i] = step_seconds(streams, context + i, 1);
    std::ranges::sort(steps);
    const double seconds = steps[decode_steps / 2];
    const double kv_bytes_per_token = static_cast<double>(kv_layout(config).block_bytes()) / block_tokens;
    const double weight_bytes = config.layers() * layer_size(config, 0).bytes + head_module(config).bytes();
    const double bytes = weight_bytes + kv_bytes_per_token * streams * (context + decode_steps / 2.0);
    std::printf("decode, %2d streams at %4d    %7.0f tokens/s  %3.0f%% of bandwidth\n", streams, context,
                streams / seconds, 100 * bytes / seconds / ceilings.read_bytes_per_second);
  }
};

Status measure(const char* title, Precision precision, const CpuOptions& options, const Ceilings& ceilings,
               void (*steps)(const Bench&)) {
  ModelConfig config = smollm2_shape();
  config.precision = precision;
  const SeededWeights weights(config);
  const auto device = TROUPE_TRY(make_cpu_device(options));
  const Time start = Clock::now();
  const auto model = TROUPE_TRY(load_model(config, weights, *device, limits));
  std::printf("\n%s: loaded in %.2f s\n", title, to_seconds(Clock::now() - start));

  cpu::Arena arena;
  const size_t pool_bytes = pool_blocks * kv_layout(config).block_bytes();
  const auto pool = TROUPE_TRY(arena.allocate<std::byte>(pool_bytes));
  fill_with_noise({pool.get(), pool_bytes});
  model->attach_kv({pool.get(), pool_bytes});
  steps({config, *model, ceilings});
  return {};
}

void short_contexts(const Bench& bench) {
  bench.prefill(512);
  bench.decode(1, 32);
  bench.decode(16, 32);
}

void long_contexts(const Bench& bench) {
  bench.prefill(2000);
  bench.decode(16, 512);
  bench.decode(1, 8000);
}

Status run_benchmarks(std::span<char*> arguments) {
  CpuOptions options = TROUPE_TRY(parse_options(arguments));
  const Ceilings ceilings = TROUPE_TRY(measure_ceilings(options));
  std::printf("%s, %d threads: reads %.1f GB/s, arithmetic %.0f GFLOP/s\n",
              std::string(to_string(*options.instruction_set)).c_str(), options.threads,
              ceilings.read_bytes_per_second / 1e9, ceilings.bf16_flops_per_second / 1e9);

  TROUPE_TRY(measure("bf16", {}, options, ceilings, [](const Bench& bench) {
    short_contexts(bench);
    long_contexts(bench);
  }));
  TROUPE_TRY(measure("int8 weights", {Quantize::int8}, options, ceilings, short_contexts));
  TROUPE_TRY(measure("int4 weights", {Quantize::int4}, options, ceilings, short_contexts));
  TROUPE_TRY(
      measure("int8 KV", {.kv = KvType::int8}, options, ceilings, [](const Bench& bench) { bench.decode(16, 512); }));

  options.shared_weights = memfd_create("weights", MFD_CLOEXEC);
  const auto decode = [](const Bench& bench) { bench.decode(1, 32); };
  TROUPE_TRY(measure("bf16, first to share its weights", {}, options, ceilings, decode));
  return measure("bf16, second to share them", {}, options, ceilings, decode);
}

}  // namespace
}  // namespace troupe::bench

int main(int argc, char** argv) {
  const troupe::Status status = troupe::bench::run_benchmarks(std::span(argv, argc));
  if (!status) std::fprintf(stderr, "%s\n", status.error().message.c_str());
  return status ? 0 : 1;
}
