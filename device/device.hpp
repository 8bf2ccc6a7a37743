#pragma once

// The interface between models and back ends. Device memory is opaque, all of it is allocated before the first step,
// and a model learns nothing from the device until it waits for its stream.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "device/host_tensor.hpp"
#include "device/kv_layout.hpp"
#include "device/step_batch.hpp"

namespace troupe {

// Memory that only the device that made it can read.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  virtual ~DeviceMemory() = default;
};

// A weight matrix in bf16 and its bias, in whatever order the device multiplies fastest.
class Linear : public DeviceMemory {};
// The weights of an RMS norm.
class Norm : public DeviceMemory {};
// One row of values a token.
class Activations : public DeviceMemory {};

enum class Format : uint8_t {
  f32,
  operand,  // the input of a Linear, which a device may round to bf16
};

// Which of a step's tokens an operation covers. Sampled rows lie at the start of their Activations, one a sample.
enum class Rows : uint8_t { all, sampled };

// Weights are [outputs][inputs].
struct LinearPart {
  HostTensor weights;
  std::optional<HostTensor> bias;
};

// Dimension i of a head turns with dimension i + head_dim / 2, by float(position) * frequencies[i].
struct Rotation {
  std::vector<float> frequencies;
  float scale = 1;  // of cosines and sines
};

struct StreamShape {
  StepLimits limits;
  KvLayout kv;
  int32_t heads = 0;
  int32_t vocab_size = 0;
  Rotation rotation;
  // Once turned, keys and queries are multiplied by Sylvester's Hadamard matrix over sqrt(head_dim), and keys are
  // stored so. Scores stay the same, but no one dimension's rounding rules them. Only where `can_spread`.
  bool spread_heads = false;
};

constexpr bool can_spread(int32_t head_dim) {
  return head_dim >= 16 && (head_dim & (head_dim - 1)) == 0;
}

struct AttentionLayer {
  int32_t group = 0;
  int32_t layer_in_group = 0;
  const Norm* query_norm = nullptr;  // over each head, before it turns; null for none
  const Norm* key_norm = nullptr;
};

// Operations are queued, and take effect in order. Only `finish` and `download` wait for them.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void attach_kv(std::span<std::byte> pool) = 0;

  // The batch must last until `finish`.
  virtual void begin(const StepBatch& batch) = 0;

  // Each token's row of the table, as f32.
  virtual void embed(const Linear& table, Activations& out) = 0;
  // From f32 to an operand.
  virtual void normalise(Rows rows, const Activations& in, const Norm& norm, Activations& out) = 0;
  // From an operand to f32, or to an operand if the Linear is gated.
  virtual void multiply(Rows rows, const Activations& in, const Linear& linear, Activations& out) = 0;
  // From an operand, added to f32.
  virtual void multiply_add(Rows rows, const Activations& in, const Linear& linear, Activations& sum) = 0;
  // `qkv` is f32: every token's query heads, key heads, then value heads. Stores the KV of all tokens, then gives the
  // causal attention of `rows` as an operand.
  virtual void attend(Rows rows, const Activations& qkv, const AttentionLayer& layer, Activations& out) = 0;
  // From all rows to sampled rows, in f32.
  virtual void select_sampled(const Activations& in, Activations& out) = 0;
  // Draws from sampled rows of f32 logits, and leaves them as they are.
  virtual void sample(const Activations& logits) = 0;

  // What `sample` drew, if the step called it.
  virtual std::vector<SampledToken> finish() = 0;
  // The first rows, as [row][column].
  virtual std::vector<float> download(const Activations& activations, int32_t rows) = 0;
};

// Every call, on a device or its streams, comes from the thread that made the device. Streams end before their device.
// A load has read its host tensors by the time it returns.
class Device {
 public:
  virtual ~Device() = default;

  // One product whose outputs are those of the parts, end to end.
  virtual Result<std::unique_ptr<Linear>> load_linear(std::span<const LinearPart> parts) = 0;
  // One product that gives silu(gate) * up.
  virtual Result<std::unique_ptr<Linear>> load_gated_linear(const LinearPart& gate, const LinearPart& up) = 0;
  virtual Result<std::unique_ptr<Norm>> load_norm(const HostTensor& weights, float epsilon) = 0;
  virtual Result<std::unique_ptr<Activations>> allocate(Format format, int32_t rows, int32_t columns) = 0;
  virtual Result<std::unique_ptr<Stream>> make_stream(const StreamShape& shape) = 0;
};

}  // namespace troupe
