#include "model/config.hpp"

#include <map>
#include <numeric>
#include <sstream>

#include "model/rope.hpp"

namespace troupe {

KvLayout kv_layout(const ModelConfig& config) {
  std::map<int32_t, std::vector<int32_t>> layers_by_window;
  for (int32_t layer = 0; layer < config.layers(); ++layer) {
    layers_by_window[config.layer_windows[layer]].push_back(layer);
  }
  int32_t group_size = 0;
  for (const auto& [window, layers] : layers_by_window) {
    group_size = std::gcd(group_size, static_cast<int32_t>(layers.size()));
  }

  KvLayout layout{.kv_heads = config.kv_heads, .head_dim = config.head_dim};
  for (const auto& [window, layers] : layers_by_window) {
    for (auto first = layers.begin(); first != layers.end(); first += group_size) {
      layout.groups.push_back({.layers = {first, first + group_size}, .window = window});
    }
  }
  return layout;
}

std::string describe_maths(const ModelConfig& config) {
  const RopeConfig& rope = config.rope;
  std::ostringstream text;
  text.precision(17);  // enough to tell any two doubles apart
  text << "dense vocab=" << config.vocab_size << " hidden=" << config.hidden_size << " mlp=" << config.mlp_size
       << " heads=" << config.heads << " kv_heads=" << config.kv_heads << " head_dim=" << config.head_dim
       << " epsilon=" << config.norm_epsilon << " qkv_bias=" << config.qkv_bias
       << " output_bias=" << config.attention_output_bias << " mlp_bias=" << config.mlp_bias
       << " qk_norm=" << config.qk_norm << " tied=" << config.tied_embeddings << " rope=" << static_cast<int>(rope.kind)
       << " theta=" << rope.theta << " factor=" << rope.factor << " original_context=" << rope.original_context
       << " low_freq=" << rope.low_freq_factor << " high_freq=" << rope.high_freq_factor
       << " beta_fast=" << rope.beta_fast << " beta_slow=" << rope.beta_slow << " truncate=" << rope.truncate
       << " attention_factor=" << rope.attention_factor << " spread=" << spreads_heads(config) << " windows=";
  for (const int32_t window : config.layer_windows) text << window << ',';
  return std::move(text).str();
}

std::vector<TensorSpec> tensor_specs(const ModelConfig& config) {
  const int64_t hidden = config.hidden_size;
  const int64_t query_width = int64_t{config.heads} * config.head_dim;
  const int64_t kv_width = int64_t{config.kv_heads} * config.head_dim;

  std::vector<TensorSpec> specs;
  const auto add_norm = [&](const std::string& name, int64_t width) { specs.push_back({name + ".weight", {width}}); };
  const auto add_linear = [&](const std::string& name, int64_t outputs, int64_t inputs, bool has_bias) {
    specs.push_back({name + ".weight", {outputs, inputs}});
    if (has_bias) specs.push_back({name + ".bias", {outputs}});
  };

  add_linear("model.embed_tokens", config.vocab_size, hidden, false);
  for (int32_t layer = 0; layer < config.layers(); ++layer) {
    const std::string prefix = "model.layers." + std::to_string(layer) + ".";
    add_norm(prefix + "input_layernorm", hidden);
    add_linear(prefix + "self_attn.q_proj", query_width, hidden, config.qkv_bias);
    add_linear(prefix + "self_attn.k_proj", kv_width, hidden, config.qkv_bias);
    add_linear(prefix + "self_attn.v_proj", kv_width, hidden, config.qkv_bias);
    add_linear(prefix + "self_attn.o_proj", hidden, query_width, config.attention_output_bias);
    if (config.qk_norm) {
      add_norm(prefix + "self_attn.q_norm", config.head_dim);
      add_norm(prefix + "self_attn.k_norm", config.head_dim);
    }
    add_norm(prefix + "post_attention_layernorm", hidden);
    add_linear(prefix + "mlp.gate_proj", config.mlp_size, hidden, config.mlp_bias);
    add_linear(prefix + "mlp.up_proj", config.mlp_size, hidden, config.mlp_bias);
    add_linear(prefix + "mlp.down_proj", hidden, config.mlp_size, config.mlp_bias);
  }
  add_norm("model.norm", hidden);
  if (!config.tied_embeddings) add_linear("lm_head", config.vocab_size, hidden, false);
  return specs;
}

}  // namespace troupe
