#include "model/files/config_reader.hpp"

#include <algorithm>
#include <array>

#include "model/files/family_readers.hpp"
#include "model/files/file_io.hpp"
#include "model/files/harmless_keys.hpp"
#include "model/files/json_object.hpp"
#include "model/files/quantisation_reader.hpp"
#include "model/files/rope_reader.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

enum class Windows : uint8_t { never, every_layer, every_layer_if_asked, upper_layers, chunks };
enum class Bias : uint8_t { never, configurable, qkv_only };

// What transformers fixes for a family, and the defaults it gives for absent keys.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  int32_t vocab_size = 32000;
  int32_t hidden_size = 4096;
  int32_t mlp_size = 0;
  int32_t layers = 32;
  int32_t max_positions = 0;
  int32_t heads = 32;
  int32_t kv_heads = 0;  // 0: as many as query heads
  int32_t head_dim = 0;  // 0: the hidden size over the heads
  std::optional<TokenId> end_token;
  double epsilon = 1e-6;
  double theta = 10000;
  Windows windows = Windows::never;
  int32_t window = 4096;
  Bias attention_bias = Bias::never;
  Bias mlp_bias = Bias::never;
  bool qk_norm = false;
  bool latent = false;
  Status (*read_own_keys)(JsonObject&, ModelConfig&) = nullptr;
};

constexpr Family deepseek(std::string_view model_type) {
  return {.model_type = model_type,
          .architecture = "DeepseekV3ForCausalLM",
          .vocab_size = 129280,
          .hidden_size = 7168,
          .mlp_size = 18432,
          .layers = 61,
          .max_positions = 4096,
          .heads = 128,
          .end_token = 1,
          .attention_bias = Bias::configurable,
          .latent = true,
          .read_own_keys = read_deepseek};
}

constexpr std::array families = {
    Family{.model_type = "llama",
           .architecture = "LlamaForCausalLM",
           .mlp_size = 11008,
           .max_positions = 2048,
           .end_token = 2,
           .attention_bias = Bias::configurable,
           .mlp_bias = Bias::configurable},
    Family{.model_type = "mistral",
           .architecture = "MistralForCausalLM",
           .mlp_size = 14336,
           .max_positions = 131072,
           .kv_heads = 8,
           .end_token = 2,
           .windows = Windows::every_layer},
    Family{.model_type = "qwen2",
           .architecture = "Qwen2ForCausalLM",
           .vocab_size = 151936,
           .mlp_size = 22016,
           .max_positions = 32768,
           .kv_heads = 32,
           .windows = Windows::upper_layers,
           .attention_bias = Bias::qkv_only},
    Family{.model_type = "qwen3",
           .architecture = "Qwen3ForCausalLM",
           .vocab_size = 151936,
           .mlp_size = 22016,
           .max_positions = 32768,
           .kv_heads = 32,
           .head_dim = 128,
           .windows = Windows::upper_layers,
           .attention_bias = Bias::configurable,
           .qk_norm = true},
    Family{.model_type = "mixtral",
           .architecture = "MixtralForCausalLM",
           .mlp_size = 14336,
           .max_positions = 131072,
           .kv_heads = 8,
           .end_token = 2,
           .epsilon = 1e-5,
           .theta = 1e6,
           .windows = Windows::every_layer,
           .window = 0,
           .read_own_keys = read_mixtral},
    Family{.model_type = "qwen3_moe",
           .architecture = "Qwen3MoeForCausalLM",
           .vocab_size = 151936,
           .hidden_size = 2048,
           .mlp_size = 6144,
           .layers = 24,
           .max_positions = 32768,
           .kv_heads = 4,
           .windows = Windows::every_layer_if_asked,
           .attention_bias = Bias::configurable,
           .qk_norm = true,
           .read_own_keys = read_qwen3_moe},
    deepseek("deepseek_v3"),
    deepseek("kimi_k2"),
    Family{.model_type = "llama4_text",
           .architecture = "Llama4ForCausalLM",
           .vocab_size = 202048,
           .hidden_size = 5120,
           .mlp_size = 8192,
           .layers = 48,
           .max_positions = 131072,
           .heads = 40,
           .kv_heads = 8,
           .head_dim = 128,
           .end_token = 2,
           .epsilon = 1e-5,
           .theta = 5e5,
           .windows = Windows::chunks,
           .attention_bias = Bias::configurable,
           .read_own_keys = read_llama4},
};

// A model that also takes images. Only its text model is read, from `text_config`.
struct Wrapper {
  std::string_view model_type;
  std::string_view text_type;
};

constexpr std::array wrappers = {Wrapper{"llama4", "llama4_text"}, Wrapper{"kimi_k25", "kimi_k2"}};

Result<Family> read_family(JsonObject& json, const Wrapper* wrapper) {
  const std::string model_type =
      TROUPE_TRY(wrapper ? json.text("model_type", std::string(wrapper->text_type)) : json.text("model_type"));
  const auto* family = std::ranges::find(families, model_type, &Family::model_type);
  if (family == families.end()) {
    std::string known;
    for (const Family& one : families) known += concat(one.model_type, ", ");
    return json.refused("model_type",
                        concat("but Troupe runs ", known, wrappers[0].model_type, " and ", wrappers[1].model_type));
  }
  if (json.has("architectures")) {
    const std::vector<std::string> names = TROUPE_TRY(json.texts("architectures"));
    // The first Llama checkpoints spell it this way.
    const auto fits = [&](const std::string& name) {
      return name == family->architecture || name == "LLaMAForCausalLM";
    };
    if (!std::ranges::all_of(names, fits)) {
      return json.refused("architectures", concat("but of this family Troupe runs only ", family->architecture));
    }
  }
  TROUPE_TRY(require_silu(json));
  return *family;
}

Status read_heads(JsonObject& json, const Family& family, ModelConfig& config) {
  config.heads = TROUPE_TRY(json.integer("num_attention_heads", heads_range, family.heads));
  if (family.latent) return read_latent_attention(json, config);
  config.kv_heads = family.kv_heads == 0 || json.is_null("num_key_value_heads") ? config.heads : family.kv_heads;
  if (json.has("num_key_value_heads")) config.kv_heads = TROUPE_TRY(json.integer("num_key_value_heads", heads_range));
  if (config.heads % config.kv_heads != 0) {
    return json.invalid("num_key_value_heads", concat("a divisor of `num_attention_heads`, ", config.heads));
  }
  config.head_dim = json.has("head_dim") ? TROUPE_TRY(json.integer("head_dim", head_dim_range)) : family.head_dim;
  if (config.head_dim % 2 != 0) return json.invalid("head_dim", "even");
  if (config.head_dim != 0) return {};
  config.head_dim = config.hidden_size / config.heads;
  if (config.hidden_size % (2 * config.heads) != 0 || config.head_dim > head_dim_range.high) {
    return json.invalid("hidden_size", concat("`num_attention_heads`, ", config.heads, ", times an even number up to ",
                                              head_dim_range.high));
  }
  return {};
}

Result<bool> read_bias(JsonObject& json, const std::string& key, Bias rule) {
  const bool usual = rule == Bias::qkv_only;
  const bool given = TROUPE_TRY(json.flag(key, usual));
  if (given != usual && rule != Bias::configurable) return json.refused(key, "which this family does not allow");
  return given;
}

// 0 if no layer may slide.
Result<int32_t> read_window(JsonObject& json, const Family& family) {
  if (family.windows == Windows::never) return 0;
  const bool always_on = family.windows == Windows::every_layer;
  const bool switched_on = TROUPE_TRY(json.flag("use_sliding_window", always_on));
  if (!switched_on && !always_on) {
    if (json.has("sliding_window")) TROUPE_TRY(json.integer("sliding_window", {0, INT32_MAX}));
    return 0;
  }
  if (json.is_null("sliding_window")) return 0;
  if (!switched_on) return json.refused("use_sliding_window", "which this family ignores: make `sliding_window` null");
  return json.integer("sliding_window", context_range, family.window);
}

Result<std::vector<int32_t>> read_layer_windows(JsonObject& json, const Family& family) {
  const int32_t layers = TROUPE_TRY(json.integer("num_hidden_layers", layers_range, family.layers));
  if (family.windows == Windows::chunks) return std::vector<int32_t>(layers);
  const int32_t window = TROUPE_TRY(read_window(json, family));
  std::vector<int32_t> windows(layers, window);
  if (!json.has("layer_types")) {
    if (window == 0 || family.windows != Windows::upper_layers) return windows;
    const int32_t full_layers = TROUPE_TRY(json.integer("max_window_layers", {0, INT32_MAX}, 28));
    std::fill_n(windows.begin(), std::min(full_layers, layers), 0);
    return windows;
  }
  const std::vector<std::string> types = TROUPE_TRY(json.texts("layer_types"));
  if (types.size() != windows.size()) return json.invalid("layer_types", concat("a list of ", layers, " layers"));
  for (size_t layer = 0; layer < types.size(); ++layer) {
    if (types[layer] == "full_attention") {
      windows[layer] = 0;
    } else if (types[layer] != "sliding_attention") {
      return json.refused("layer_types", concat("and Troupe does not know ", ascii_excerpt(types[layer])));
    } else if (window == 0) {
      return json.invalid("layer_types", "all full_attention while no sliding window is in use");
    }
  }
  return windows;
}

Status add_end_tokens(JsonObject& json, ModelConfig& config) {
  if (!json.has("eos_token_id")) return {};
  for (const int64_t token : TROUPE_TRY(json.counts("eos_token_id"))) {
    // Cut-down models keep their parent's ids, and can never produce them.
    if (token < config.vocab_size) config.end_tokens.push_back(static_cast<TokenId>(token));
  }
  return {};
}

Status read_end_tokens(JsonObject& top, JsonObject& json, const fs::path& path, const Family& family,
                       ModelConfig& config) {
  bool stated = top.has("eos_token_id") || json.has("eos_token_id") || json.is_null("eos_token_id");
  TROUPE_TRY(add_end_tokens(top, config));
  TROUPE_TRY(add_end_tokens(json, config));
  const fs::path generation_path = path.parent_path() / "generation_config.json";
  if (path.filename() == "config.json" && is_file(generation_path)) {
    JsonObject generation = TROUPE_TRY(JsonObject::read(generation_path));
    stated = stated || generation.has("eos_token_id");
    TROUPE_TRY(add_end_tokens(generation, config));
  }
  std::vector<TokenId>& tokens = config.end_tokens;
  if (!stated && family.end_token && *family.end_token < config.vocab_size) tokens.push_back(*family.end_token);
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return {};
}

Status read_positions(JsonObject& json, const Family& family, ModelConfig& config) {
  config.context_tokens = TROUPE_TRY(json.integer("max_position_embeddings", context_range, family.max_positions));
  config.rope = TROUPE_TRY(read_rope(json, config.context_tokens, family.theta));
  if (config.rope.kind == RopeKind::yarn) {
    // Qwen's users turn YaRN on to lengthen the context, and leave `max_position_embeddings` as it was.
    const double stretched = config.rope.original_context * config.rope.factor;
    config.context_tokens =
        static_cast<int32_t>(std::clamp<double>(stretched, config.context_tokens, context_range.high));
  }
  return {};
}

}  // namespace

Result<ModelConfig> read_model_config(const fs::path& folder_or_config_json) {
  const fs::path path =
      is_folder(folder_or_config_json) ? folder_or_config_json / "config.json" : folder_or_config_json;
  JsonObject top = TROUPE_TRY(JsonObject::read(path));
  const std::string top_type = TROUPE_TRY(top.text("model_type"));
  const auto* wrapper = std::ranges::find(wrappers, top_type, &Wrapper::model_type);
  if (wrapper == wrappers.end()) wrapper = nullptr;
  JsonObject json = wrapper ? TROUPE_TRY(top.object("text_config")) : top;
  const Family family = TROUPE_TRY(read_family(json, wrapper));

  ModelConfig config;
  if (wrapper) config.tensor_prefix = "language_model.";
  config.family = family.model_type;
  config.vocab_size = TROUPE_TRY(json.integer("vocab_size", vocab_range, family.vocab_size));
  config.hidden_size = TROUPE_TRY(json.integer("hidden_size", width_range, family.hidden_size));
  config.mlp_size = TROUPE_TRY(json.integer("intermediate_size", width_range, family.mlp_size));
  const double epsilon = TROUPE_TRY(json.number("rms_norm_eps", {1e-30, 1}, family.epsilon));
  config.norm_epsilon = static_cast<float>(epsilon);
  config.tied_embeddings = TROUPE_TRY(json.flag("tie_word_embeddings", false));
  config.qkv_bias = TROUPE_TRY(read_bias(json, "attention_bias", family.attention_bias));
  config.attention_output_bias = config.qkv_bias && family.attention_bias != Bias::qkv_only;
  config.mlp_bias = TROUPE_TRY(read_bias(json, "mlp_bias", family.mlp_bias));
  config.qk_norm = family.qk_norm;
  config.layer_windows = TROUPE_TRY(read_layer_windows(json, family));
  TROUPE_TRY(read_heads(json, family, config));
  TROUPE_TRY(read_positions(json, family, config));
  TROUPE_TRY(read_end_tokens(top, json, path, family, config));
  if (family.read_own_keys) TROUPE_TRY(family.read_own_keys(json, config));
  TROUPE_TRY(read_quantisation(json.has("quantization_config") ? json : top, config));

  for (const std::string& key : json.unread_keys()) {
    if (!is_harmless_config_key(key, json.shown(key))) {
      return json.refused(key, "which Troupe does not understand; remove the key if it leaves the maths alone");
    }
  }
  return config;
}

}  // namespace troupe
