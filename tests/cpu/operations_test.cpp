// Each operation against the same maths in f64. Tolerances follow from the inputs: an f32 sum of n terms is off by at
// most n * 2^-23 of their absolute sum, and an operand by 2^-8 of itself.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "tests/cpu/random_tensor.hpp"

namespace troupe::test {
namespace {

constexpr double f32_error = 0x1p-23;
constexpr double operand_error = 0x1p-8;
constexpr float epsilon = 1e-5F;

struct Estimate {
  double value = 0;
  double error = 0;
};

Estimate dot(const float* in, const RandomTensor& weights, int32_t output, double start) {
  Estimate sum{start, std::abs(start)};
  const float* row = weights.row(output);
  const int64_t count = weights.shape[1];
  for (int64_t i = 0; i < count; ++i) {
    const double term = double{in[i]} * row[i];
    sum.value += term;
    sum.error += term < 0 ? -term : term;
  }
  sum.error *= f32_error * static_cast<double>(count + 2);
  return sum;
}

std::vector<double> rms_norm(const float* values, int32_t count, const RandomTensor* weights) {
  std::vector<double> out(values, values + count);
  if (weights == nullptr) return out;
  const double rms = std::sqrt(std::inner_product(out.begin(), out.end(), out.begin(), 0.0) / count + epsilon);
  for (int32_t i = 0; i < count; ++i) out[i] *= weights->values[i] / rms;
  return out;
}

// One step over one sequence, in which token i stands at position i.
class Operations : public OnEachInstructionSet {
 protected:
  void begin(int32_t rows, StreamShape shape = {.kv = {{{.layers = {0}}}, 1, 2}, .heads = 1}) {
    shape.limits = {rows, rows};
    shape.vocab_size = 1;
    std::vector<BlockId> blocks((rows + block_tokens - 1) / block_tokens);
    std::iota(blocks.rbegin(), blocks.rend(), 0);
    batch = {.tokens = std::vector<TokenId>(rows), .spans = {{0, rows, {blocks}}}};
    std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
    pool = poisoned_pool(blocks.size() * shape.kv.block_bytes());
    stream = must(device->make_stream(shape));
    stream->attach_kv(pool);
    stream->begin(batch);
  }

  std::unique_ptr<Activations> allocate(Format format, int64_t columns) {
    return must(device->allocate(format, static_cast<int32_t>(batch.tokens.size()), static_cast<int32_t>(columns)));
  }

  std::unique_ptr<Activations> upload(const HostTensor& values) {
    auto out = allocate(Format::f32, values.shape[1]);
    stream->embed(*must(device->load_linear(std::vector<LinearPart>{{values}})), *out);
    return out;
  }

  std::unique_ptr<Activations> normalised(const RandomTensor& values, const RandomTensor& weights) {
    auto out = allocate(Format::operand, values.shape[1]);
    stream->normalise(Rows::all, *upload(values.host()), *must(device->load_norm(weights.host(), epsilon)), *out);
    return out;
  }

  std::unique_ptr<Activations> random_operand(int32_t rows, int32_t columns) {
    const RandomTensor values({rows, columns}, random);
    return normalised(values, RandomTensor({columns}, random));
  }

  std::vector<float> download(const Activations& activations) {
    return stream->download(activations, static_cast<int32_t>(batch.tokens.size()));
  }

  std::mt19937 random{7};
  std::unique_ptr<Device> device = make_device(2);
  std::unique_ptr<Stream> stream;
  StepBatch batch;
  std::vector<std::byte> pool;
};

struct ProductShape {
  int32_t rows;
  int32_t inputs;
  int32_t outputs;
};

// Every height of tile, odd and ragged sizes, and more rows than one block holds.
const std::vector<ProductShape> product_shapes = {{1, 1, 1},    {2, 7, 33},   {3, 64, 32},   {4, 257, 17},
                                                  {5, 30, 100}, {6, 512, 15}, {7, 33, 65},   {8, 2, 31},
                                                  {9, 96, 48},  {17, 75, 40}, {150, 3000, 3}};

TEST_P(Operations, EmbeddingGivesTheTablesRows) {
  for (const auto [rows, columns, unused] : product_shapes) {
    begin(rows);
    const RandomTensor table({rows, columns}, random);
    EXPECT_EQ(download(*upload(table.host())), table.values);
  }
}

TEST_P(Operations, WeightsOfEachTypeAreRoundedToNearestBf16) {
  begin(1);
  const auto read = [&](const auto& values, DType dtype) {
    std::vector<std::byte> unaligned(sizeof values + 1);
    std::memcpy(&unaligned[1], values.data(), sizeof values);
    return download(*upload({&unaligned[1], dtype, {1, std::ssize(values)}}));
  };
  EXPECT_THAT(read(std::array<uint16_t, 3>{0x3f80, 0xc049, 0}, DType::bf16), testing::ElementsAre(1, -3.140625F, 0));
  EXPECT_THAT(read(std::array<uint16_t, 5>{0x3c00, 0xc500, 0x0001, 0x7bff, 0xfc00}, DType::f16),
              testing::ElementsAre(1, -5, 0x1p-24F, 65536, -INFINITY));
  EXPECT_THAT(read(std::array{0x1.01p0F, 0x1.03p0F, 0x1.011p0F}, DType::f32),
              testing::ElementsAre(1, 0x1.04p0F, 0x1.02p0F));
}

TEST_P(Operations, NormMatchesReference) {
  for (const auto [rows, columns, unused] : product_shapes) {
    begin(rows);
    const RandomTensor values({rows, columns}, random, rows % 2 == 0 ? 1e-3F : 1e4F);
    const RandomTensor weights({columns}, random);
    const std::vector<float> actual = download(*normalised(values, weights));
    for (int32_t row = 0; row < rows; ++row) {
      const std::vector<double> expected = rms_norm(values.row(row), columns, &weights);
      for (int32_t i = 0; i < columns; ++i) {
        ASSERT_NEAR(actual[row * columns + i], expected[i],
                    std::abs(expected[i]) * (operand_error + (columns + 4) * f32_error));
      }
    }
  }
}

TEST_P(Operations, NormKeepsItsFewOutliersAlmostExactly) {
  constexpr int32_t rows = 5;
  // Neighbours in a pair, columns that share a lane, and the last of an odd number.
  for (const std::vector<int32_t>& outliers :
       {std::vector{0}, {0, 1, 2, 3, 4, 5, 6}, {3, 19, 36, 52, 69, 85, 102, 118}, {10, 11, 300, 575, 2100}}) {
    begin(rows);
    const int32_t columns = outliers.back() + 1;
    const RandomTensor values({rows, columns}, random, 1, 4);
    RandomTensor weights({columns}, random, 0x1p-20F);
    for (const int32_t column : outliers) weights.values[column] = 3;
    const std::vector<float> actual = download(*normalised(values, weights));
    for (int32_t row = 0; row < rows; ++row) {
      const std::vector<double> expected = rms_norm(values.row(row), columns, &weights);
      for (const int32_t i : outliers) {
        EXPECT_NEAR(actual[row * columns + i], expected[i], std::abs(expected[i]) * 2 * operand_error * operand_error);
      }
    }
  }
}

TEST_P(Operations, OverwrittenOperandsKeepNothingOfAnEarlierNorm) {
  constexpr int32_t columns = 16;
  begin(3, {.kv = {{{.layers = {0}}}, 1, columns}, .heads = 1, .rotation = {std::vector<float>(columns / 2)}});
  const RandomTensor weights({columns, columns}, random);
  const auto gated = must(device->load_gated_linear({weights.host()}, {weights.host()}));
  const auto in = random_operand(3, columns);
  const auto qkv = upload(RandomTensor({3, 3 * columns}, random).host());
  const auto results = [&](Activations& products, Activations& attended) {
    stream->multiply(Rows::all, *in, *gated, products);
    stream->attend(Rows::all, *qkv, {}, attended);
    return std::pair(download(products), download(attended));
  };
  EXPECT_EQ(results(*random_operand(3, columns), *random_operand(3, columns)),
            results(*allocate(Format::operand, columns), *allocate(Format::operand, columns)));
}

TEST_P(Operations, StackedProductMatchesReference) {
  for (const auto [rows, inputs, outputs] : product_shapes) {
    begin(rows);
    const auto in = random_operand(rows, inputs);
    const RandomTensor first({outputs, inputs}, random);
    const RandomTensor second({outputs, inputs}, random);
    const RandomTensor bias({outputs}, random);
    const auto linear =
        must(device->load_linear(std::vector<LinearPart>{{first.host()}, {second.host(), bias.host()}}));
    const RandomTensor residual({rows, 2 * outputs}, random);
    const auto stored = upload(residual.host());
    const auto added = upload(residual.host());
    stream->multiply(Rows::all, *in, *linear, *stored);
    stream->multiply_add(Rows::all, *in, *linear, *added);

    const std::vector<float> operands = download(*in);
    const std::vector<float> products = download(*stored);
    const std::vector<float> sums = download(*added);
    for (int32_t i = 0; i < rows * 2 * outputs; ++i) {
      const float* row = &operands[i / (2 * outputs) * inputs];
      const int32_t output = i % outputs;
      const Estimate expected =
          i / outputs % 2 == 0 ? dot(row, first, output, 0) : dot(row, second, output, bias.values[output]);
      ASSERT_NEAR(products[i], expected.value, expected.error) << rows << " rows, element " << i;
      ASSERT_EQ(sums[i], products[i] + residual.values[i]);
    }
  }
}

TEST_P(Operations, GatedProductMatchesReference) {
  for (const auto [rows, inputs, outputs] : product_shapes) {
    begin(rows);
    const auto in = random_operand(rows, inputs);
    // Large gates reach both flat ends of the sigmoid.
    const RandomTensor gate({outputs, inputs}, random, rows % 2 == 0 ? 1 : 100);
    const RandomTensor up({outputs, inputs}, random);
    const RandomTensor gate_bias({outputs}, random);
    const RandomTensor up_bias({outputs}, random);
    const auto out = allocate(Format::operand, outputs);
    const auto linear = must(device->load_gated_linear({gate.host(), gate_bias.host()}, {up.host(), up_bias.host()}));
    stream->multiply(Rows::all, *in, *linear, *out);

    const std::vector<float> operands = download(*in);
    const std::vector<float> actual = download(*out);
    for (int32_t i = 0; i < rows * outputs; ++i) {
      const float* row = &operands[i / outputs * inputs];
      const Estimate g = dot(row, gate, i % outputs, gate_bias.values[i % outputs]);
      const Estimate u = dot(row, up, i % outputs, up_bias.values[i % outputs]);
      const double silu = g.value / (1 + std::exp(-g.value));
      // The slope of silu is at most 1.1.
      const double carried = 1.1 * g.error * (std::abs(u.value) + u.error) + std::abs(silu) * u.error;
      ASSERT_NEAR(actual[i], silu * u.value, carried + std::abs(silu * u.value) * (operand_error + 1e-5));
    }
  }
}

struct AttentionShape {
  int32_t tokens;
  int32_t heads;
  int32_t kv_heads;
  int32_t head_dim;
  int32_t window;
  bool normed;
  bool spread = false;
};

std::vector<double> turned(const float* head, const RandomTensor* norm, const Rotation& rotation, int32_t position) {
  const auto half = static_cast<int32_t>(rotation.frequencies.size());
  std::vector<double> out = rms_norm(head, 2 * half, norm);
  for (int32_t i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * rotation.frequencies[i];
    const double low = out[i] * rotation.scale;
    const double high = out[half + i] * rotation.scale;
    out[i] = low * std::cos(angle) - high * std::sin(angle);
    out[half + i] = high * std::cos(angle) + low * std::sin(angle);
  }
  return out;
}

std::vector<double> hadamard(const std::vector<double>& head) {
  std::vector<double> out(head.size());
  for (size_t i = 0; i < head.size(); ++i) {
    for (size_t j = 0; j < head.size(); ++j) out[i] += std::popcount(i & j) % 2 == 0 ? head[j] : -head[j];
    out[i] /= std::sqrt(head.size());
  }
  return out;
}

class Attention : public Operations {
 protected:
  // Reads the pool as kv_layout.hpp describes it. Blocks were handed out in falling order.
  float stored(bool value, int32_t position, int32_t head, int32_t i) const {
    const int32_t slot = position % block_tokens;
    const size_t block = batch.spans[0].block_tables[0][position / block_tokens];
    const auto* slice = reinterpret_cast<const uint16_t*>(&pool[block * kv.block_bytes() + kv.slice_offset(1, head)]);
    return cpu::from_bf16(value ? slice[block_tokens * kv.head_dim + (slot / 2 * kv.head_dim + i) * 2 + slot % 2]
                                : slice[(i / 2 * block_tokens + slot) * 2 + i % 2]);
  }

  std::vector<double> prepared(const float* head, const RandomTensor* norm, int32_t position) const {
    const std::vector<double> out = turned(head, norm, rotation, position);
    return spread_heads ? hadamard(out) : out;
  }

  void check_stored(const RandomTensor& qkv, int32_t heads, const RandomTensor* norm, int32_t position) const {
    for (int32_t head = 0; head < kv.kv_heads; ++head) {
      const float* key = qkv.row(position) + (heads + head) * kv.head_dim;
      const std::vector<double> expected = prepared(key, norm, position);
      const double whole = std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
      for (int32_t i = 0; i < kv.head_dim; ++i) {
        const double length =
            spread_heads ? whole : std::hypot(expected[i], expected[(i + kv.head_dim / 2) % kv.head_dim]);
        ASSERT_NEAR(stored(false, position, head, i), expected[i],
                    std::abs(expected[i]) * operand_error + length * (kv.head_dim + 8) * f32_error);
        ASSERT_EQ(stored(true, position, head, i), key[kv.kv_heads * kv.head_dim + i]);
      }
    }
  }

  void check_result(const std::vector<double>& query, int32_t position, int32_t kv_head, const float* actual) const {
    std::vector<Estimate> sums(kv.head_dim);
    double total = 0;
    double score_error = 0;
    for (int32_t seen = kv.groups[0].first_visible(position); seen <= position; ++seen) {
      Estimate score;
      for (int32_t i = 0; i < kv.head_dim; ++i) {
        const double term = query[i] * stored(false, seen, kv_head, i) / std::sqrt(kv.head_dim);
        score.value += term;
        score.error += std::abs(term) * (operand_error * operand_error + 2 * kv.head_dim * f32_error);
      }
      score_error = std::max(score_error, score.error);
      const double weight = std::exp(score.value);
      total += weight;
      for (int32_t i = 0; i < kv.head_dim; ++i) {
        sums[i].value += weight * stored(true, seen, kv_head, i);
        sums[i].error += weight * std::abs(stored(true, seen, kv_head, i));
      }
    }
    // The weights are operands, above and below the line, and so is the result.
    const double relative_error = 3 * operand_error + 2 * score_error + position * f32_error;
    for (int32_t i = 0; i < kv.head_dim; ++i) {
      ASSERT_NEAR(actual[i], sums[i].value / total, sums[i].error / total * relative_error) << "at " << position;
    }
  }

  KvLayout kv;
  Rotation rotation;
  bool spread_heads = false;
};

TEST_P(Attention, MatchesReferenceAndStoresTheDocumentedLayout) {
  const std::vector<AttentionShape> shapes = {
      {1, 1, 1, 2, 0, false},          {37, 9, 3, 64, 0, false},     {45, 2, 2, 80, 0, true},
      {13, 11, 1, 6, 1, false},        {531, 4, 2, 24, 0, true},     {601, 2, 1, 16, 290, false},
      {300, 3, 1, 32, 7, false},       {3, 2, 1, 512, 0, true},      {37, 9, 3, 64, 0, false, true},
      {290, 2, 1, 16, 0, false, true}, {3, 2, 1, 512, 0, true, true}};
  for (const auto [tokens, heads, kv_heads, head_dim, window, normed, spread] : shapes) {
    SCOPED_TRACE(concat(tokens, " tokens"));
    kv = {{{.layers = {0, 1}, .window = window}}, kv_heads, head_dim};
    rotation = {RandomTensor({head_dim / 2}, random).values, 1.25F};
    spread_heads = spread;
    begin(tokens, {.kv = kv, .heads = heads, .rotation = rotation, .spread_heads = spread});
    const RandomTensor qkv({tokens, (heads + 2 * kv_heads) * head_dim}, random, 3);
    const RandomTensor query_weights({head_dim}, random, 1, 1);
    const RandomTensor key_weights({head_dim}, random, 1, 1);
    const auto query_norm = normed ? must(device->load_norm(query_weights.host(), epsilon)) : nullptr;
    const auto key_norm = normed ? must(device->load_norm(key_weights.host(), epsilon)) : nullptr;
    const auto out = allocate(Format::operand, heads * head_dim);
    stream->attend(Rows::all, *upload(qkv.host()), {0, 1, query_norm.get(), key_norm.get()}, *out);

    const std::vector<float> actual = download(*out);
    for (int32_t position = 0; position < tokens; ++position) {
      ASSERT_NO_FATAL_FAILURE(check_stored(qkv, heads, normed ? &key_weights : nullptr, position));
      // The reference is slow, so of long sequences it checks both sides of each block's edge.
      if (tokens > 100 && (position + 1) % block_tokens > 2 && position != tokens - 1) continue;
      for (int32_t head = 0; head < heads; ++head) {
        const auto query = prepared(qkv.row(position) + head * head_dim, normed ? &query_weights : nullptr, position);
        ASSERT_NO_FATAL_FAILURE(
            check_result(query, position, head / (heads / kv_heads), &actual[(position * heads + head) * head_dim]));
      }
    }
  }
}

TROUPE_ON_EACH_INSTRUCTION_SET(Operations);
TROUPE_ON_EACH_INSTRUCTION_SET(Attention);

}  // namespace
}  // namespace troupe::test
