#pragma once

// Moves named tensors to a device. It exists only once every tensor is known to be there, with the right shape.

#include <initializer_list>
#include <memory>
#include <string>
#include <unordered_map>

#include "device/device.hpp"
#include "model/config.hpp"
#include "model/weight_source.hpp"

namespace troupe {

// A name is a module's, such as "model.norm". A linear module has a bias if the specs list one.
class WeightLoader {
 public:
  static Result<WeightLoader> open(const std::vector<TensorSpec>& specs, const WeightSource& source, Device& device);

  Result<std::unique_ptr<Linear>> linear(std::initializer_list<std::string> names) const;
  Result<std::unique_ptr<Linear>> gated_linear(const std::string& gate, const std::string& up) const;
  Result<std::unique_ptr<Norm>> norm(const std::string& name, float epsilon) const;

 private:
  WeightLoader(const WeightSource& source, Device& device) : source_(&source), device_(&device) {}

  LinearPart part(const std::string& name) const;

  const WeightSource* source_;
  Device* device_;
  std::unordered_map<std::string, HostTensor> tensors_;
};

}  // namespace troupe
