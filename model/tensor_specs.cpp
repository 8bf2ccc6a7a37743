// Lists the tensors in which a checkpoint keeps its modules.

#include <algorithm>
#include <iterator>

#include "model/draft_head_config.hpp"
#include "model/modules.hpp"

namespace troupe {
namespace {

void add_tensors(const Module& module, std::vector<TensorSpec>& specs) {
  specs.push_back(module.weights_tensor());
  if (module.stored_quantised()) specs.push_back(module.scales_tensor());
  if (module.shape.has_bias) specs.push_back({module.bias_name(), {module.shape.outputs}});
}

void add_tensors(const MlpModules& mlp, std::vector<TensorSpec>& specs) {
  add_tensors(mlp.gate, specs);
  if (!mlp.up.fused) add_tensors(mlp.up, specs);
  add_tensors(mlp.down, specs);
}

// Random checkpoints are written in this order, and KV stored for them is named by their bytes.
void add_layer_tensors(const ModelConfig& config, int32_t layer, const LayerModules& modules,
                       std::vector<TensorSpec>& specs) {
  const auto add_norm = [&](const std::string& name, int32_t width) {
    if (!name.empty()) specs.push_back({name + ".weight", {width}});
  };
  add_norm(modules.attention_norm, config.hidden_size);
  if (modules.query_latent) add_tensors(*modules.query_latent, specs);
  for (const Module* module : {&modules.query, &modules.key, &modules.value, &modules.output}) {
    add_tensors(*module, specs);
  }
  add_norm(modules.query_norm, config.latent ? config.latent->query_rank : config.head_dim);
  add_norm(modules.key_norm, config.latent ? config.latent->latent_dim : config.head_dim);
  add_norm(modules.mlp_norm, config.hidden_size);
  if (modules.mlp) add_tensors(*modules.mlp, specs);
  if (!modules.router) return;

  add_tensors(*modules.router, specs);
  const int32_t experts = config.experts->routing.experts;
  if (!modules.router_bias.empty()) specs.push_back({modules.router_bias, {experts}});
  for (int32_t index = 0; index < (config.experts->fused ? 1 : experts); ++index) {
    add_tensors(expert_modules(config, layer, index), specs);
  }
}

}  // namespace

std::vector<TensorSpec> draft_head_tensor_specs(const ModelConfig& config) {
  const DraftHeadConfig& head = *config.draft_head;
  const DraftHeadModules modules = draft_head_modules(config);
  std::vector<TensorSpec> specs;
  add_tensors(modules.fc, specs);
  for (const std::string& norm : modules.tap_norms) specs.push_back({norm + ".weight", {config.hidden_size}});
  if (head.own_embeddings) add_tensors(modules.embeddings, specs);
  specs.push_back({modules.features_norm + ".weight", {head.layer.hidden_size}});
  add_layer_tensors(head.layer, 0, modules.layer, specs);
  specs.push_back({modules.final_norm + ".weight", {head.layer.hidden_size}});
  if (head.output == DraftHeadConfig::Output::own) add_tensors(modules.output, specs);
  return specs;
}

std::vector<TensorSpec> tensor_specs(const ModelConfig& config) {
  std::vector<TensorSpec> specs;
  add_tensors(embedding_module(config), specs);
  for (int32_t layer = 0; layer < config.layers(); ++layer) {
    add_layer_tensors(config, layer, layer_modules(config, layer), specs);
  }
  specs.push_back({final_norm_name(config) + ".weight", {config.hidden_size}});
  if (!config.tied_embeddings) add_tensors(head_module(config), specs);
  if (config.draft_head) std::ranges::move(draft_head_tensor_specs(config), std::back_inserter(specs));
  return specs;
}

}  // namespace troupe
