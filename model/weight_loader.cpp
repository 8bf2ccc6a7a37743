#include "model/weight_loader.hpp"

namespace troupe {
namespace {

std::string describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace

Result<WeightLoader> WeightLoader::open(const std::vector<TensorSpec>& specs, const WeightSource& source,
                                        Device& device) {
  WeightLoader loader(source, device);
  for (const TensorSpec& spec : specs) {
    HostTensor tensor = TROUPE_TRY(source.tensor(spec.name));
    if (tensor.shape != spec.shape) {
      return bad_input("tensor ", spec.name, " has shape ", describe(tensor.shape), ", but the config calls for ",
                       describe(spec.shape));
    }
    loader.tensors_.emplace(spec.name, std::move(tensor));
  }
  return loader;
}

LinearPart WeightLoader::part(const std::string& name) const {
  LinearPart part{.weights = tensors_.at(name + ".weight")};
  if (const auto bias = tensors_.find(name + ".bias"); bias != tensors_.end()) part.bias = bias->second;
  return part;
}

Result<std::unique_ptr<Linear>> WeightLoader::linear(std::initializer_list<std::string> names) const {
  std::vector<LinearPart> parts;
  for (const std::string& name : names) parts.push_back(part(name));
  auto loaded = device_->load_linear(parts);
  for (const LinearPart& copied : parts) source_->done_with(copied.weights);
  return loaded;
}

Result<std::unique_ptr<Linear>> WeightLoader::gated_linear(const std::string& gate, const std::string& up) const {
  auto loaded = device_->load_gated_linear(part(gate), part(up));
  source_->done_with(part(gate).weights);
  source_->done_with(part(up).weights);
  return loaded;
}

Result<std::unique_ptr<Norm>> WeightLoader::norm(const std::string& name, float epsilon) const {
  return device_->load_norm(tensors_.at(name + ".weight"), epsilon);
}

}  // namespace troupe
