#include "model/files/family_readers.hpp"

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "model/files/rope_reader.hpp"

namespace troupe {
namespace {

constexpr Between<int32_t> experts_range{1, 1024};
constexpr Between<int32_t> latent_range{1, 1 << 14};

std::vector<int32_t> layers_where(const ModelConfig& config, const std::function<bool(int32_t)>& holds) {
  std::vector<int32_t> layers;
  for (int32_t layer = 0; layer < config.layers(); ++layer) {
    if (holds(layer)) layers.push_back(layer);
  }
  return layers;
}

Result<std::vector<int64_t>> optional_list(JsonObject& json, const std::string& key) {
  return json.has(key) ? json.counts(key) : std::vector<int64_t>();
}

// For a key that only repeats what others say.
Status require_integer(JsonObject& json, const std::string& key, int32_t expected) {
  if (!json.has(key) || json.integer(key, {expected, expected})) return {};
  return json.invalid(key, concat(expected, ", as the other keys imply"));
}

Status require_text(JsonObject& json, const std::string& key, const std::string& expected) {
  const std::string given = TROUPE_TRY(json.text(key, expected));
  if (given != expected) return json.refused(key, concat("but in this family Troupe has only ", expected));
  return {};
}

// Versions of transformers save the count of experts under either `key` or `alias`.
Result<Routing> read_choice(JsonObject& json, const std::string& key, const std::string& alias, int32_t experts,
                            int32_t chosen) {
  Routing routing;
  routing.experts = TROUPE_TRY(json.integer(json.has(key) ? key : alias, experts_range, experts));
  TROUPE_TRY(require_integer(json, alias, routing.experts));
  routing.chosen = TROUPE_TRY(json.integer("num_experts_per_tok", experts_range, chosen));
  if (routing.chosen > routing.experts) {
    return json.invalid("num_experts_per_tok", concat("at most the number of experts, ", routing.experts));
  }
  return routing;
}

Status read_groups(JsonObject& json, Routing& routing) {
  routing.groups = TROUPE_TRY(json.integer("n_group", experts_range, 8));
  const int32_t size = routing.experts / routing.groups;
  if (routing.experts % routing.groups != 0 || size < 2) {
    return json.invalid("n_group",
                        concat("a count of equal groups of two or more among ", routing.experts, " experts"));
  }
  routing.chosen_groups = TROUPE_TRY(json.integer("topk_group", experts_range, 4));
  if (routing.chosen_groups > routing.groups || routing.chosen_groups * size < routing.chosen) {
    return json.invalid("topk_group", "at most `n_group`, and enough groups to hold `num_experts_per_tok`");
  }
  return {};
}

Status read_chunk_windows(JsonObject& json, ModelConfig& config) {
  const std::string key = "attention_chunk_size";
  const int32_t chunk = json.is_null(key) ? 0 : TROUPE_TRY(json.integer(key, context_range, 8192));
  for (int32_t layer = 0; layer < config.layers(); ++layer)
    config.layer_windows[layer] = config.turns(layer) ? chunk : 0;
  if (!json.has("layer_types")) return {};
  const std::vector<std::string> types = TROUPE_TRY(json.texts("layer_types"));
  const auto known = [&](const std::string& type) {
    return type == "full_attention" || (type == "chunked_attention" && chunk > 0);
  };
  if (std::ssize(types) != config.layers() || !std::ranges::all_of(types, known)) {
    return json.invalid("layer_types",
                        concat(config.layers(), " of full_attention or, with a chunk size, chunked_attention"));
  }
  for (size_t layer = 0; layer < types.size(); ++layer) {
    config.layer_windows[layer] = types[layer] == "full_attention" ? 0 : chunk;
  }
  return {};
}

Status read_chunks(JsonObject& json, ModelConfig& config) {
  ChunkConfig& chunks = config.chunks.emplace();
  // Despite its name, this list has 1 for a layer with RoPE.
  const std::vector<int64_t> turns = TROUPE_TRY(optional_list(json, "no_rope_layers"));
  if (!turns.empty() && std::ssize(turns) < config.layers()) {
    return json.invalid("no_rope_layers", concat("empty, or a list of ", config.layers(), " layers"));
  }
  const int32_t interval = TROUPE_TRY(json.integer("no_rope_layer_interval", layers_range, 4));
  chunks.unturned_layers = layers_where(
      config, [&](int32_t layer) { return turns.empty() ? (layer + 1) % interval == 0 : turns[layer] == 0; });

  chunks.unit_heads = TROUPE_TRY(json.flag("use_qk_norm", true));
  if (chunks.unit_heads && config.rope.attention_factor != 1) {
    return json.refused("use_qk_norm", "which Troupe cannot combine with a RoPE that scales attention");
  }
  // The first checkpoints have a number here.
  const Result<int32_t> as_number = json.integer("attn_temperature_tuning", {0, INT32_MAX});
  const bool grows = as_number ? *as_number != 0 : TROUPE_TRY(json.flag("attn_temperature_tuning", true));
  chunks.growth_period = TROUPE_TRY(json.integer("floor_scale", context_range, 8192));
  const double scale = TROUPE_TRY(json.number("attn_scale", {0, 100}, 0.1));
  chunks.growth_scale = grows ? static_cast<float>(scale) : 0;
  return read_chunk_windows(json, config);
}

}  // namespace

Status require_silu(JsonObject& json) {
  const std::string activation = TROUPE_TRY(json.text("hidden_act", "silu"));
  if (activation != "silu" && activation != "swish") return json.refused("hidden_act", "but Troupe has only silu");
  return {};
}

Status read_latent_attention(JsonObject& json, ModelConfig& config) {
  LatentConfig& latent = config.latent.emplace();
  if (!json.is_null("q_lora_rank")) latent.query_rank = TROUPE_TRY(json.integer("q_lora_rank", latent_range, 1536));
  latent.latent_dim = TROUPE_TRY(json.integer("kv_lora_rank", latent_range, 512));
  latent.plain_dim = TROUPE_TRY(json.integer("qk_nope_head_dim", head_dim_range, 128));
  latent.value_dim = TROUPE_TRY(json.integer("v_head_dim", head_dim_range, 128));
  const int32_t turned = TROUPE_TRY(json.integer("qk_rope_head_dim", head_dim_range, 64));
  if (turned % 2 != 0) return json.invalid("qk_rope_head_dim", "even");
  config.kv_heads = 1;
  config.head_dim = latent.plain_dim + turned;
  config.turns_adjacent_pairs = TROUPE_TRY(json.flag("rope_interleave", true));
  TROUPE_TRY(require_integer(json, "num_key_value_heads", config.heads));
  TROUPE_TRY(require_integer(json, "head_dim", turned));
  return require_integer(json, "qk_head_dim", config.head_dim);
}

Status read_mixtral(JsonObject& json, ModelConfig& config) {
  ExpertsConfig& experts = config.experts.emplace();
  config.naming = Naming::mixtral;
  experts.routing = TROUPE_TRY(read_choice(json, "num_local_experts", "num_experts", 8, 2));
  experts.routing.normalises = true;
  experts.width = config.mlp_size;
  return {};
}

Status read_qwen3_moe(JsonObject& json, ModelConfig& config) {
  ExpertsConfig& experts = config.experts.emplace();
  experts.routing = TROUPE_TRY(read_choice(json, "num_experts", "num_local_experts", 128, 8));
  experts.routing.normalises = TROUPE_TRY(json.flag("norm_topk_prob", false));
  experts.width = TROUPE_TRY(json.integer("moe_intermediate_size", width_range, 768));
  const int32_t step = TROUPE_TRY(json.integer("decoder_sparse_step", layers_range, 1));
  const std::vector<int64_t> dense = TROUPE_TRY(optional_list(json, "mlp_only_layers"));
  experts.dense_layers = layers_where(
      config, [&](int32_t layer) { return (layer + 1) % step != 0 || std::ranges::count(dense, layer) > 0; });
  const bool has_norms = TROUPE_TRY(json.flag("use_qk_norm", true));
  if (!has_norms) return json.refused("use_qk_norm", "which this family does not allow");
  return {};
}

Status read_deepseek(JsonObject& json, ModelConfig& config) {
  ExpertsConfig& experts = config.experts.emplace();
  TROUPE_TRY(require_text(json, "scoring_func", "sigmoid"));
  TROUPE_TRY(require_text(json, "topk_method", "noaux_tc"));
  Routing& routing = experts.routing;
  routing = TROUPE_TRY(read_choice(json, "n_routed_experts", "num_local_experts", 256, 8));
  routing.scoring = Routing::Scoring::sigmoid;
  routing.has_bias = true;
  routing.normalises = TROUPE_TRY(json.flag("norm_topk_prob", true));
  const double scale = TROUPE_TRY(json.number("routed_scaling_factor", {1e-6, 1e6}, 2.5));
  routing.scale = static_cast<float>(scale);
  TROUPE_TRY(read_groups(json, routing));

  experts.width = TROUPE_TRY(json.integer("moe_intermediate_size", width_range, 2048));
  const int32_t shared =
      json.is_null("n_shared_experts") ? 0 : TROUPE_TRY(json.integer("n_shared_experts", {0, 64}, 1));
  experts.shared_width = shared * experts.width;
  const int32_t dense = TROUPE_TRY(json.integer("first_k_dense_replace", {0, INT32_MAX}, 3));
  experts.dense_layers = layers_where(config, [&](int32_t layer) { return layer < dense; });
  return {};
}

Status read_llama4(JsonObject& json, ModelConfig& config) {
  ExpertsConfig& experts = config.experts.emplace();
  config.naming = Naming::llama4;
  config.turns_adjacent_pairs = true;
  experts.routing = TROUPE_TRY(read_choice(json, "num_local_experts", "num_experts", 16, 1));
  experts.routing.scoring = Routing::Scoring::sigmoid;
  experts.routing.weighs_input = true;
  experts.width = experts.shared_width = config.mlp_size;
  config.mlp_size = TROUPE_TRY(json.integer("intermediate_size_mlp", width_range, 16384));
  const bool apart = TROUPE_TRY(json.flag("for_llm_compressor", false));
  experts.fused = !apart;

  const int32_t step = TROUPE_TRY(json.integer("interleave_moe_layer_step", layers_range, 1));
  const std::vector<int64_t> sparse = TROUPE_TRY(optional_list(json, "moe_layers"));
  experts.dense_layers = layers_where(config, [&](int32_t layer) {
    return json.has("moe_layers") ? std::ranges::count(sparse, layer) == 0 : (layer + 1) % step != 0;
  });
  return read_chunks(json, config);
}

}  // namespace troupe
