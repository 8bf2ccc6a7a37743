#pragma once

#include <string>

#include "base/error.hpp"
#include "device/host_tensor.hpp"

namespace troupe {

// Where a model's maths gets its weights, without knowing about files.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // The view lasts as long as the source. A missing tensor is an error that names it.
  virtual Result<HostTensor> tensor(const std::string& name) const = 0;
  // Says that a tensor has been copied to the device, so that its pages need not stay in memory.
  virtual void done_with(const HostTensor& /*tensor*/) const {}
};

}  // namespace troupe
