#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "device/step_batch.hpp"
#include "model/config.hpp"
#include "model/weight_source.hpp"

namespace troupe {

class Device;

// A model on its device. Every call comes from the one thread that made the device.
class Model {
 public:
  virtual ~Model() = default;

  // Block b is `kv_layout(config).block_bytes()` bytes at b times that. The transport owns the memory.
  virtual void attach_kv(std::span<std::byte> pool) = 0;

  // Computes one step and returns one token for each of `batch.samples`.
  virtual std::vector<SampledToken> run(const StepBatch& batch) = 0;

  // The raw logits of the last step, as [sample][vocabulary], for checks against a reference.
  virtual std::vector<float> last_logits() = 0;
};

Result<std::unique_ptr<Model>> load_model(const ModelConfig& config, const WeightSource& weights, Device& device,
                                          StepLimits limits);

// What `load_model` will allocate, for refusing a model that cannot fit before loading it.
uint64_t model_memory_bytes(const ModelConfig& config, StepLimits limits);

}  // namespace troupe
