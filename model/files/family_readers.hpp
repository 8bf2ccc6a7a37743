// The keys that only some families have, and those that draft heads share. Absent ones take transformers' defaults.
#pragma once

#include "base/error.hpp"
#include "model/config.hpp"
#include "model/files/json_object.hpp"

namespace troupe {

// Far above any real model, and low enough that no product of them overflows.
inline constexpr Between<int32_t> vocab_range{1, 1 << 22};
inline constexpr Between<int32_t> width_range{1, 1 << 20};
inline constexpr Between<int32_t> heads_range{1, 1024};
inline constexpr Between<int32_t> head_dim_range{2, 1024};
inline constexpr Between<int32_t> layers_range{1, 1024};

Status require_silu(JsonObject& json);

// Once `config.heads` is known.
Status read_latent_attention(JsonObject& json, ModelConfig& config);

// Once the keys that all families share have been read.
Status read_mixtral(JsonObject& json, ModelConfig& config);
Status read_qwen3_moe(JsonObject& json, ModelConfig& config);
Status read_deepseek(JsonObject& json, ModelConfig& config);
Status read_llama4(JsonObject& json, ModelConfig& config);

}  // namespace troupe
