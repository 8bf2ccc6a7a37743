#include "model/modules.hpp"

#include <array>

#include "base/units.hpp"
#include "model/draft_head_config.hpp"
#include "model/quantiser.hpp"

namespace troupe {
namespace {

struct Names {
  const char* block;
  const char* router;
  const char* shared;
  std::array<const char*, 3> projections;  // gate, up and down
};

const Names& names_of(const ModelConfig& config) {
  static constexpr std::array<Names, 3> by_naming = {{
      {"mlp.", "gate", "shared_experts.", {"gate_proj", "up_proj", "down_proj"}},
      {"block_sparse_moe.", "gate", "", {"w1", "w3", "w2"}},
      {"feed_forward.", "router", "shared_expert.", {"gate_proj", "up_proj", "down_proj"}},
  }};
  return by_naming.at(static_cast<size_t>(config.naming));
}

std::string layer_prefix(const ModelConfig& config, int32_t layer) {
  return config.tensor_prefix + "model.layers." + std::to_string(layer) + ".";
}

Module module_of(const ModelConfig& config, std::string name, int32_t outputs, int32_t inputs, bool has_bias,
                 Quantize quantize) {
  Module made{.name = std::move(name), .shape = {outputs, inputs, quantised_format(quantize), has_bias}};
  if (const auto found = config.quantised.find(made.name); found != config.quantised.end()) {
    made.stored = found->second;
    made.shape.format = made.stored.format;
  }
  return made;
}

// For what a device takes only in bf16, and what is too small or too delicate to be worth quantising.
Module bf16_module(const ModelConfig& config, std::string name, int32_t outputs, int32_t inputs) {
  Module made = module_of(config, std::move(name), outputs, inputs, false, Quantize::none);
  made.shape.format = {};
  return made;
}

MlpModules mlp_modules(const ModelConfig& config, const std::string& prefix, int32_t width) {
  const auto projection = [&](size_t which, int32_t outputs, int32_t inputs) {
    return module_of(config, prefix + names_of(config).projections.at(which), outputs, inputs, config.mlp_bias,
                     config.precision.weights);
  };
  const int32_t hidden = config.hidden_size;
  return {projection(0, width, hidden), projection(1, width, hidden), projection(2, hidden, width)};
}

void add_attention(const ModelConfig& config, const std::string& prefix, int32_t input_width, LayerModules& modules) {
  const auto projection = [&](const char* name, int32_t outputs, int32_t inputs, bool has_bias) {
    return module_of(config, prefix + name, outputs, inputs, has_bias, config.precision.weights);
  };
  const int32_t query_width = config.heads * config.head_dim;
  modules.output =
      projection("o_proj", config.hidden_size, config.heads * config.value_dim(), config.attention_output_bias);
  modules.query = projection("q_proj", query_width, input_width, config.qkv_bias && !config.latent);
  if (!config.latent) {
    modules.key = projection("k_proj", config.kv_heads * config.head_dim, input_width, config.qkv_bias);
    modules.value = projection("v_proj", config.kv_heads * config.head_dim, input_width, config.qkv_bias);
    if (config.qk_norm) {
      modules.query_norm = prefix + "q_norm";
      modules.key_norm = prefix + "k_norm";
    }
    return;
  }
  const LatentConfig& latent = *config.latent;
  if (latent.query_rank > 0) {
    modules.query_latent = projection("q_a_proj", latent.query_rank, input_width, config.qkv_bias);
    modules.query_norm = prefix + "q_a_layernorm";
    modules.query = projection("q_b_proj", query_width, latent.query_rank, false);
  }
  modules.key = projection("kv_a_proj_with_mqa", latent.latent_dim + config.turned_dim(), input_width, config.qkv_bias);
  modules.key_norm = prefix + "kv_a_layernorm";
  modules.value = bf16_module(config, prefix + "kv_b_proj", config.heads * (latent.plain_dim + latent.value_dim),
                              latent.latent_dim);
}

}  // namespace

double Module::bytes() const {
  const int32_t scale_bytes = shape.format.type == WeightType::int4 ? 2 : 4;
  return 1.0 * shape.outputs * (static_cast<double>(shape.row_bytes()) + (scale_bytes * shape.row_scales()));
}

TensorSpec Module::weights_tensor() const {
  const WeightType type = stored.format.type;
  TensorSpec spec{name + ".weight", {shape.outputs, shape.inputs}, std::nullopt, type, shape.inputs};
  if (fused) {
    spec.name = name;
    spec.shape = {fused->experts, shape.inputs, fused->outputs};
  } else if (stored.packed) {
    spec.name += "_packed";
    spec.shape[1] = divide_up(shape.inputs, type == WeightType::int4 ? 8 : 4);
    spec.code_type = DType::i32;
  } else if (stored_quantised()) {
    spec.code_type = type == WeightType::fp8 ? DType::fp8 : DType::i8;
  }
  return spec;
}

TensorSpec Module::scales_tensor() const {
  TensorSpec spec{name + "." + stored.scale_name, {1}, std::nullopt, stored.format.type, shape.inputs};
  if (stored.block_outputs > 0) {
    const int32_t group = stored.format.group;
    spec.shape = {divide_up(shape.outputs, stored.block_outputs), group == 0 ? 1 : divide_up(shape.inputs, group)};
  }
  return spec;
}

std::vector<Module> LayerModules::matrices() const {
  std::vector<Module> all = {query, key, value, output};
  if (query_latent) all.push_back(*query_latent);
  if (mlp) all.insert(all.end(), {mlp->gate, mlp->up, mlp->down});
  if (router) all.push_back(*router);
  return all;
}

LayerModules layer_modules(const ModelConfig& config, int32_t layer) {
  const std::string prefix = layer_prefix(config, layer);
  const Names& names = names_of(config);
  const std::string block = prefix + names.block;
  LayerModules modules{.attention_norm = prefix + "input_layernorm", .mlp_norm = prefix + "post_attention_layernorm"};
  add_attention(config, prefix + "self_attn.", config.hidden_size, modules);
  if (!config.has_experts(layer)) {
    modules.mlp = mlp_modules(config, block, config.mlp_size);
    return modules;
  }
  const ExpertsConfig& experts = *config.experts;
  if (experts.shared_width > 0) modules.mlp = mlp_modules(config, block + names.shared, experts.shared_width);
  modules.router = bf16_module(config, block + names.router, experts.routing.experts, config.hidden_size);
  if (experts.routing.has_bias) modules.router_bias = modules.router->name + ".e_score_correction_bias";
  return modules;
}

MlpModules expert_modules(const ModelConfig& config, int32_t layer, int32_t expert) {
  const ExpertsConfig& experts = *config.experts;
  const std::string prefix = layer_prefix(config, layer) + names_of(config).block + "experts.";
  MlpModules modules = mlp_modules(config, prefix + "0.", experts.width);
  if (experts.fused) {
    modules.gate.name = modules.up.name = prefix + "gate_up_proj";
    modules.down.name = prefix + "down_proj";
    modules.gate.fused = {experts.routing.experts, 2 * experts.width, expert, 0};
    modules.up.fused = {experts.routing.experts, 2 * experts.width, expert, experts.width};
    modules.down.fused = {experts.routing.experts, config.hidden_size, expert, 0};
    return modules;
  }
  for (Module* module : {&modules.gate, &modules.up, &modules.down}) {
    module->name = prefix + std::to_string(expert) + module->name.substr(prefix.size() + 1);
  }
  return modules;
}

Module embedding_module(const ModelConfig& config) {
  return bf16_module(config, config.tensor_prefix + "model.embed_tokens", config.vocab_size, config.hidden_size);
}

Module head_module(const ModelConfig& config) {
  // No later layer averages the head's errors away, so it never has fewer than 8 bits.
  const Quantize quantize = config.precision.weights == Quantize::none ? Quantize::none : Quantize::int8;
  return module_of(config, config.tied_embeddings ? embedding_module(config).name : config.tensor_prefix + "lm_head",
                   config.vocab_size, config.hidden_size, false, quantize);
}

std::string final_norm_name(const ModelConfig& config) {
  return config.tensor_prefix + "model.norm";
}

DraftHeadModules draft_head_modules(const ModelConfig& config) {
  const DraftHeadConfig& head = *config.draft_head;
  const ModelConfig& own = head.layer;
  const std::string prefix = draft_head_prefix;
  const std::string layer = prefix + head.layer_name + ".";
  const auto taps = static_cast<int32_t>(head.taps.size());
  DraftHeadModules modules{
      .fc = module_of(own, prefix + "fc", own.hidden_size, taps * config.hidden_size, false, own.precision.weights),
      .embeddings = head.own_embeddings ? bf16_module(own, prefix + "embed_tokens", config.vocab_size, own.hidden_size)
                                        : embedding_module(config),
      .features_norm = layer + "hidden_norm",
      .layer = {.attention_norm = layer + "input_layernorm",
                .mlp_norm = layer + "post_attention_layernorm",
                .mlp = mlp_modules(own, layer + "mlp.", own.mlp_size)},
      .final_norm = prefix + "norm",
      .output = head_module(head.output == DraftHeadConfig::Output::borrowed ? config : own)};
  add_attention(own, layer + "self_attn.", 2 * own.hidden_size, modules.layer);
  for (int32_t tap = 0; head.normalises_taps && tap < taps; ++tap) {
    modules.tap_norms.push_back(concat(prefix, "fc_norm.", tap));
  }
  if (head.output == DraftHeadConfig::Output::own) modules.output.name = prefix + "lm_head";
  if (head.output == DraftHeadConfig::Output::own_embeddings) modules.output.name = modules.embeddings.name;
  return modules;
}

LayerSize layer_size(const ModelConfig& config, int32_t layer) {
  LayerSize size;
  const auto add = [&](const Module& module, int32_t held, int32_t used) {
    size.bytes += held * module.bytes();
    size.used_bytes += used * module.bytes();
    size.used_weights += used * module.weights();
  };
  for (const Module& module : layer_modules(config, layer).matrices()) add(module, 1, 1);
  if (config.has_experts(layer)) {
    const Routing& routing = config.experts->routing;
    const MlpModules expert = expert_modules(config, layer, 0);
    for (const Module* module : {&expert.gate, &expert.up, &expert.down}) add(*module, routing.experts, routing.chosen);
  }
  return size;
}

double draft_head_bytes(const ModelConfig& config) {
  if (!config.draft_head) return 0;
  const DraftHeadModules modules = draft_head_modules(config);
  double bytes = modules.output.bytes();
  for (const Module& module : modules.layer.matrices()) bytes += module.bytes();
  return bytes;
}

}  // namespace troupe
