#include "model/files/draft_head_reader.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "model/draft_head_config.hpp"
#include "model/files/family_readers.hpp"
#include "model/files/harmless_keys.hpp"
#include "model/files/rope_reader.hpp"
#include "model/modules.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* taps_key = "eagle_aux_hidden_state_layer_ids";
constexpr size_t most_taps = 64;

constexpr auto harmless_keys = std::to_array<std::string_view>({
    // Descriptions, and training.
    "architectures",
    "embed_requires_grad",
    "has_lm_head",
    "has_no_defaults_at_init",
    "model_type",
    "next_layer_regular",
    "parallel_draft_heads_num_layers",
    "speculators_config",
    "target_model_type",
    // Copied from the model, though a head's one layer is dense.
    "decoder_sparse_step",
    "first_k_dense_replace",
    "moe_intermediate_size",
    "n_group",
    "n_routed_experts",
    "n_shared_experts",
    "norm_topk_prob",
    "num_experts_per_tok",
    "routed_scaling_factor",
    "scoring_func",
    "topk_group",
    "topk_method",
});

// Variants that Troupe lacks, each with the value that turns it off.
constexpr auto neutral_values = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"bias", "false"},
    {"logit_scale", "1"},
    {"logit_scale", "1.0"},
    {"norm_before_fc", "false"},
    {"parallel_draft_step", "1"},
    {"use_aux_hidden_state", "true"},
    {"use_input_layernorm_in_first_layer", "true"},
    {"use_last_layernorm", "true"},
    {"use_mtp_layernorm", "false"},
});

Status refuse_unread_keys(const JsonObject& json) {
  for (const std::string& key : json.unread_keys()) {
    const std::string value = json.shown(key);
    if (!is_harmless_config_key(key, value) && std::ranges::count(harmless_keys, key) == 0 &&
        std::ranges::count(neutral_values, std::pair<std::string_view, std::string_view>(key, value)) == 0) {
      return json.refused(key, "which Troupe does not implement in a draft head");
    }
  }
  return {};
}

// Exporters write null for what they leave at its default.
Result<bool> flag(JsonObject& json, const std::string& key) {
  return json.has(key) ? json.flag(key, false) : false;
}

Status require_full_attention(JsonObject& json, const std::string& model_type) {
  if (json.has("layer_types")) {
    const std::vector<std::string> types = TROUPE_TRY(json.texts("layer_types"));
    if (!types.empty() && types.front() != "full_attention")
      return json.refused("layer_types", "but a head cannot slide");
  }
  if (!json.has("sliding_window")) return {};
  if (model_type == "mistral") return json.refused("sliding_window", "but a head cannot slide");
  // Elsewhere it counts only with `use_sliding_window`, which is refused.
  TROUPE_TRY(json.integer("sliding_window", {0, INT32_MAX}));
  return {};
}

// Trainers build a Llama layer whatever `model_type` says, unless the config has a latent.
Result<ModelConfig> read_layer(JsonObject& json, const ModelConfig& model) {
  if (TROUPE_TRY(json.integer("num_hidden_layers", layers_range, 1)) != 1) {
    return json.refused("num_hidden_layers", "but Troupe runs EAGLE-3 heads of one layer; is this a whole model?");
  }
  TROUPE_TRY(require_silu(json));
  ModelConfig layer{.family = TROUPE_TRY(json.text("model_type", "llama")), .layer_windows = {0}};
  layer.precision = model.precision;
  TROUPE_TRY(require_full_attention(json, layer.family));
  layer.vocab_size = TROUPE_TRY(json.integer("vocab_size", vocab_range));
  if (layer.vocab_size != model.vocab_size) {
    return json.invalid("vocab_size", concat("the model's, ", model.vocab_size, "; the head is for another model"));
  }
  layer.hidden_size = TROUPE_TRY(json.integer("hidden_size", width_range));
  layer.mlp_size = TROUPE_TRY(json.integer("intermediate_size", width_range));
  layer.heads = TROUPE_TRY(json.integer("num_attention_heads", heads_range));
  if (json.has("kv_lora_rank")) {
    TROUPE_TRY(read_latent_attention(json, layer));
  } else {
    const bool groups = json.has("num_key_value_heads");
    layer.kv_heads = groups ? TROUPE_TRY(json.integer("num_key_value_heads", heads_range)) : layer.heads;
    layer.head_dim =
        json.has("head_dim") ? TROUPE_TRY(json.integer("head_dim", head_dim_range)) : layer.hidden_size / layer.heads;
    layer.qk_norm = layer.family == "qwen3";
  }
  layer.norm_epsilon = static_cast<float>(TROUPE_TRY(json.number("rms_norm_eps", {1e-30, 1}, 1e-6)));
  layer.qkv_bias = layer.attention_output_bias = TROUPE_TRY(flag(json, "attention_bias"));
  layer.mlp_bias = TROUPE_TRY(flag(json, "mlp_bias"));
  layer.tied_embeddings = TROUPE_TRY(flag(json, "tie_word_embeddings"));
  // This is only the length that it was trained at. The model's context applies.
  const int32_t positions = TROUPE_TRY(json.integer("max_position_embeddings", context_range, 2048));
  layer.rope = TROUPE_TRY(read_rope(json, positions, 10000));
  TROUPE_TRY(check_sizes(layer));
  return layer;
}

// A list counts either the layers whose outputs are taken, or those whose inputs are. The usual taps are recognised in
// both numberings, since converters move them between the two places.
Result<std::vector<int32_t>> read_taps(JsonObject& json, bool counts_outputs, const ModelConfig& model) {
  const int32_t layers = model.layers();
  std::vector<int32_t> usual{2, layers / 2, layers - 3};
  const std::vector<int64_t> given = json.has(taps_key) ? TROUPE_TRY(json.counts(taps_key)) : std::vector<int64_t>();
  const bool has_usual = usual[0] < usual[1] && usual[1] < usual[2];
  if (given.empty() && !has_usual) {
    return bad_input("a model of ", layers, " layers has no usual taps, so config.json must give `", taps_key, "`");
  }
  const auto is_usual = [&](int32_t shift) {
    return has_usual && std::ranges::equal(given, usual, [&](int64_t id, int32_t tap) { return id == tap - shift; });
  };
  if (given.empty() || is_usual(0) || is_usual(1)) return usual;
  const int32_t shift = counts_outputs ? 1 : 0;
  if (given.size() > most_taps || !std::ranges::is_sorted(given) || given.back() >= layers - shift) {
    return json.invalid(taps_key, concat("a rising list of up to ", most_taps, " layers below ", layers - shift,
                                         ", since the model has ", layers));
  }
  std::vector<int32_t> taps(given.size());
  std::ranges::transform(given, taps.begin(), [&](int64_t id) { return static_cast<int32_t>(id + shift); });
  return taps;
}

Status read_all_taps(JsonObject& top, const ModelConfig& model, DraftHeadConfig& head) {
  const bool nested = top.has("eagle_config");
  JsonObject eagle = nested ? TROUPE_TRY(top.object("eagle_config")) : top;
  if (nested && eagle.has(taps_key)) {
    head.taps = TROUPE_TRY(read_taps(eagle, true, model));
    if (top.has(taps_key) && TROUPE_TRY(read_taps(top, false, model)) != head.taps) {
      return top.refused(taps_key, "which are other layers than `eagle_config` names");
    }
  } else {
    head.taps = TROUPE_TRY(read_taps(top, false, model));
  }
  const auto count = static_cast<int32_t>(head.taps.size());
  if (top.has("num_aux_hidden_states")) TROUPE_TRY(top.integer("num_aux_hidden_states", {count, count}));
  return nested ? refuse_unread_keys(eagle) : Status();
}

Result<DraftHeadConfig> read_config(const fs::path& path, const ModelConfig& model) {
  JsonObject top = TROUPE_TRY(JsonObject::read(path));
  if (TROUPE_TRY(top.text("speculators_model_type", "eagle3")) != "eagle3") {
    return top.refused("speculators_model_type", "but Troupe runs only eagle3");
  }
  DraftHeadConfig head;
  if (top.has("transformer_layer_config")) {
    JsonObject layer = TROUPE_TRY(top.object("transformer_layer_config"));
    head.layer = TROUPE_TRY(read_layer(layer, model));
    TROUPE_TRY(refuse_unread_keys(layer));
    TROUPE_TRY(flag(top, "tie_word_embeddings"));
  } else {
    head.layer = TROUPE_TRY(read_layer(top, model));
  }
  const int32_t width = top.has("target_hidden_size") ? TROUPE_TRY(top.integer("target_hidden_size", width_range))
                                                      : head.layer.hidden_size;
  if (width != model.hidden_size) {
    return bad_input("it is for a model whose hidden_size is ", width, ", and this one's is ", model.hidden_size);
  }
  if (top.has("draft_vocab_size")) {
    head.layer.vocab_size = TROUPE_TRY(top.integer("draft_vocab_size", {1, model.vocab_size}));
  }
  head.norm_before_residual = TROUPE_TRY(flag(top, "norm_before_residual"));
  head.normalises_taps = TROUPE_TRY(flag(top, "fc_norm"));
  head.feeds_back_norm = TROUPE_TRY(flag(top, "norm_output"));
  TROUPE_TRY(read_all_taps(top, model, head));
  TROUPE_TRY(refuse_unread_keys(top));
  return head;
}

// `d2t` holds what to add to each of the head's ids.
Result<std::vector<TokenId>> read_tokens(const StoredTensor& offsets, int32_t count, int32_t vocab_size) {
  const size_t width = offsets.dtype == "I64" ? sizeof(int64_t) : sizeof(int32_t);
  if ((offsets.dtype != "I64" && offsets.dtype != "I32") || offsets.bytes.size() != width * count) {
    return bad_input("d2t is ", ascii_excerpt(offsets.dtype), " of shape ", shape_text(offsets.shape),
                     ", but the config implies I64 or I32 of shape [", count, "]");
  }
  std::vector<TokenId> tokens(count);
  for (int32_t id = 0; id < count; ++id) {
    int64_t offset = 0;
    std::memcpy(&offset, &offsets.bytes[width * id], width);
    if (width == sizeof(int32_t)) offset = static_cast<int32_t>(offset);
    if (offset < -id || offset >= vocab_size - id) {
      return bad_input("d2t adds ", offset, " to token ", id, ", which leaves the model's ", vocab_size, " tokens");
    }
    tokens[id] = static_cast<TokenId>(id + offset);
  }
  return tokens;
}

// No config says what a head borrows, or what it calls its layer.
Status read_layout(const Checkpoint& file, const ModelConfig& model, DraftHeadConfig& head) {
  const auto has = [&](const std::string& module) { return file.stored(module + ".weight") != nullptr; };
  if (!has("midlayer.hidden_norm")) head.layer_name = "layers.0";
  if (!has(head.layer_name + ".hidden_norm")) {
    return unsupported("it has no midlayer.hidden_norm or layers.0.hidden_norm, so it is not an EAGLE-3 head");
  }
  head.layer.qk_norm = !head.layer.latent && has(head.layer_name + ".self_attn.q_norm");
  head.own_embeddings = has("embed_tokens");
  if (!has("lm_head")) {
    const bool tied = head.own_embeddings && head.layer.tied_embeddings;
    head.output = tied ? DraftHeadConfig::Output::own_embeddings : DraftHeadConfig::Output::borrowed;
  }
  const bool borrows = !head.own_embeddings || head.output == DraftHeadConfig::Output::borrowed;
  if (borrows && head.layer.hidden_size != model.hidden_size) {
    return bad_input("it lacks embed_tokens or lm_head, and cannot borrow the model's, which are ", model.hidden_size,
                     " wide and not ", head.layer.hidden_size);
  }
  const StoredTensor* offsets = file.stored("d2t");
  if (head.layer.vocab_size != model.vocab_size && (offsets == nullptr || !has("lm_head"))) {
    return bad_input("it proposes ", head.layer.vocab_size, " of the model's ", model.vocab_size,
                     " tokens, so it needs its own lm_head and d2t");
  }
  if (offsets != nullptr) head.tokens = TROUPE_TRY(read_tokens(*offsets, head.layer.vocab_size, model.vocab_size));
  return {};
}

Status refuse_unused_tensors(const Checkpoint& file, const ModelConfig& config) {
  std::set<std::string> used;
  for (TensorSpec& spec : draft_head_tensor_specs(config)) used.insert(std::move(spec.name));
  for (const std::string& name : file.names()) {
    const bool for_training = name == "t2d" || name.starts_with("verifier") || name.ends_with("rotary_emb.inv_freq");
    if (!for_training && name != "d2t" && !used.contains(draft_head_prefix + name)) {
      return unsupported("it has the tensor ", ascii_excerpt(name),
                         ", which is no part of the head that its config describes");
    }
  }
  return {};
}

// `file` is null where there are no weights.
Status describe_head(const fs::path& config_json, const Checkpoint* file, ModelConfig& config) {
  DraftHeadConfig head = TROUPE_TRY(read_config(config_json, config));
  if (file != nullptr) TROUPE_TRY(read_layout(*file, config, head));
  config.draft_head = std::make_shared<const DraftHeadConfig>(std::move(head));
  return file != nullptr ? refuse_unused_tensors(*file, config) : Status();
}

Status open_head(const fs::path& folder, ModelConfig& config, Checkpoint& weights) {
  Checkpoint file = TROUPE_TRY(Checkpoint::open(folder));
  TROUPE_TRY(describe_head(folder / "config.json", &file, config));
  weights.add_draft_head(std::move(file));
  return check_tensors(config, weights);
}

}  // namespace

Status add_draft_head(const fs::path& folder, ModelConfig& config, Checkpoint& weights) {
  const Status opened = open_head(folder, config, weights);
  return opened ? opened : opened.error().within("draft head " + folder.string());
}

Status plan_draft_head(const fs::path& config_json, ModelConfig& config) {
  const Result<Checkpoint> file = Checkpoint::open(config_json.parent_path());
  const bool has_weights = file && config_json.filename() == "config.json";
  const Status described = describe_head(config_json, has_weights ? &*file : nullptr, config);
  return described ? described : described.error().within("draft head");
}

}  // namespace troupe
