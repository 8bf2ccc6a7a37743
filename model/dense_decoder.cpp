// The decoder that ModelConfig describes. The residual stream stays in f32, because a few of its values are thousands
// of times larger than the rest.

#include <algorithm>
#include <array>

#include "base/units.hpp"
#include "device/device.hpp"
#include "model/model.hpp"
#include "model/rope.hpp"
#include "model/weight_loader.hpp"

namespace troupe {
namespace {

struct Layer {
  std::unique_ptr<Norm> attention_norm;
  std::unique_ptr<Linear> qkv;
  std::unique_ptr<Norm> query_norm;
  std::unique_ptr<Norm> key_norm;
  AttentionLayer attention;
  std::unique_ptr<Linear> attention_output;
  std::unique_ptr<Norm> mlp_norm;
  std::unique_ptr<Linear> gate_up;
  std::unique_ptr<Linear> down;
};

struct Weights {
  std::unique_ptr<Linear> embeddings;
  std::vector<Layer> layers;
  std::unique_ptr<Norm> final_norm;
  std::unique_ptr<Linear> head;  // null when the embeddings serve
};

struct Buffers {
  std::unique_ptr<Activations> residual;
  std::unique_ptr<Activations> sampled_residual;
  std::unique_ptr<Activations> normalised;
  std::unique_ptr<Activations> qkv;
  std::unique_ptr<Activations> attended;
  std::unique_ptr<Activations> gated;
  std::unique_ptr<Activations> logits;
};

struct BufferSpec {
  std::unique_ptr<Activations> Buffers::* buffer;
  Format format;
  int32_t rows;
  int32_t columns;
};

std::array<BufferSpec, 7> buffer_specs(const ModelConfig& config, StepLimits limits) {
  const int32_t rows = std::max(limits.tokens, limits.samples);
  return {{
      {&Buffers::residual, Format::f32, limits.tokens, config.hidden_size},
      {&Buffers::sampled_residual, Format::f32, limits.samples, config.hidden_size},
      {&Buffers::normalised, Format::operand, rows, config.hidden_size},
      {&Buffers::qkv, Format::f32, limits.tokens, (config.heads + 2 * config.kv_heads) * config.head_dim},
      {&Buffers::attended, Format::operand, rows, config.heads * config.head_dim},
      {&Buffers::gated, Format::operand, rows, config.mlp_size},
      {&Buffers::logits, Format::f32, limits.samples, config.vocab_size},
  }};
}

class DenseDecoder final : public Model {
 public:
  DenseDecoder(Weights weights, Buffers buffers, std::unique_ptr<Stream> stream)
      : weights_(std::move(weights)), buffers_(std::move(buffers)), stream_(std::move(stream)) {}

  void attach_kv(std::span<std::byte> pool) override { stream_->attach_kv(pool); }

  std::vector<SampledToken> run(const StepBatch& batch) override {
    last_samples_ = static_cast<int32_t>(batch.samples.size());
    stream_->begin(batch);
    stream_->embed(*weights_.embeddings, *buffers_.residual);
    for (const Layer& layer : std::span(weights_.layers).first(weights_.layers.size() - 1)) {
      attend(layer, Rows::all);
      finish_layer(layer, Rows::all, *buffers_.residual);
    }

    // Once the last layer has stored its KV, only the rows that are sampled matter.
    Activations& residual = *buffers_.sampled_residual;
    attend(weights_.layers.back(), Rows::sampled);
    stream_->select_sampled(*buffers_.residual, residual);
    finish_layer(weights_.layers.back(), Rows::sampled, residual);

    stream_->normalise(Rows::sampled, residual, *weights_.final_norm, *buffers_.normalised);
    const Linear& head = weights_.head ? *weights_.head : *weights_.embeddings;
    stream_->multiply(Rows::sampled, *buffers_.normalised, head, *buffers_.logits);
    stream_->sample(*buffers_.logits);
    return stream_->finish();
  }

  std::vector<float> last_logits() override { return stream_->download(*buffers_.logits, last_samples_); }

 private:
  void attend(const Layer& layer, Rows rows) {
    stream_->normalise(Rows::all, *buffers_.residual, *layer.attention_norm, *buffers_.normalised);
    stream_->multiply(Rows::all, *buffers_.normalised, *layer.qkv, *buffers_.qkv);
    stream_->attend(rows, *buffers_.qkv, layer.attention, *buffers_.attended);
  }

  void finish_layer(const Layer& layer, Rows rows, Activations& residual) {
    stream_->multiply_add(rows, *buffers_.attended, *layer.attention_output, residual);
    stream_->normalise(rows, residual, *layer.mlp_norm, *buffers_.normalised);
    stream_->multiply(rows, *buffers_.normalised, *layer.gate_up, *buffers_.gated);
    stream_->multiply_add(rows, *buffers_.gated, *layer.down, residual);
  }

  Weights weights_;
  Buffers buffers_;
  std::unique_ptr<Stream> stream_;
  int32_t last_samples_ = 0;
};

Status check_supported(const ModelConfig& config) {
  if (std::min({config.layers(), config.vocab_size, config.hidden_size, config.mlp_size, config.heads, config.kv_heads,
                config.head_dim}) < 1) {
    return bad_input("every size in a model's config must be at least 1");
  }
  if (config.heads % config.kv_heads != 0) {
    return unsupported(config.heads, " attention heads cannot share ", config.kv_heads, " KV heads evenly");
  }
  if (config.head_dim % 2 != 0) return unsupported("head_dim is ", config.head_dim, ", and RoPE needs it to be even");
  return {};
}

Result<Layer> load_layer(const ModelConfig& config, const WeightLoader& loader, int32_t index) {
  const std::string prefix = "model.layers." + std::to_string(index) + ".";
  const std::string attention = prefix + "self_attn.";
  Layer layer;
  layer.attention_norm = TROUPE_TRY(loader.norm(prefix + "input_layernorm", config.norm_epsilon));
  layer.qkv = TROUPE_TRY(loader.linear({attention + "q_proj", attention + "k_proj", attention + "v_proj"}));
  if (config.qk_norm) {
    layer.query_norm = TROUPE_TRY(loader.norm(attention + "q_norm", config.norm_epsilon));
    layer.key_norm = TROUPE_TRY(loader.norm(attention + "k_norm", config.norm_epsilon));
    layer.attention = {.query_norm = layer.query_norm.get(), .key_norm = layer.key_norm.get()};
  }
  layer.attention_output = TROUPE_TRY(loader.linear({attention + "o_proj"}));
  layer.mlp_norm = TROUPE_TRY(loader.norm(prefix + "post_attention_layernorm", config.norm_epsilon));
  layer.gate_up = TROUPE_TRY(loader.gated_linear(prefix + "mlp.gate_proj", prefix + "mlp.up_proj"));
  layer.down = TROUPE_TRY(loader.linear({prefix + "mlp.down_proj"}));
  return layer;
}

Result<Weights> load_weights(const ModelConfig& config, const KvLayout& kv, const WeightLoader& loader) {
  Weights weights;
  weights.embeddings = TROUPE_TRY(loader.linear({"model.embed_tokens"}));
  for (int32_t index = 0; index < config.layers(); ++index) {
    weights.layers.push_back(TROUPE_TRY(load_layer(config, loader, index)));
  }
  for (int32_t group = 0; group < std::ssize(kv.groups); ++group) {
    for (int32_t place = 0; place < std::ssize(kv.groups[group].layers); ++place) {
      AttentionLayer& attention = weights.layers[kv.groups[group].layers[place]].attention;
      attention.group = group;
      attention.layer_in_group = place;
    }
  }
  weights.final_norm = TROUPE_TRY(loader.norm("model.norm", config.norm_epsilon));
  if (!config.tied_embeddings) weights.head = TROUPE_TRY(loader.linear({"lm_head"}));
  return weights;
}

}  // namespace

Result<std::unique_ptr<Model>> load_model(const ModelConfig& config, const WeightSource& weights, Device& device,
                                          StepLimits limits) {
  TROUPE_TRY(check_supported(config));
  const WeightLoader loader = TROUPE_TRY(WeightLoader::open(tensor_specs(config), weights, device));
  const StreamShape shape{.limits = limits,
                          .kv = kv_layout(config),
                          .heads = config.heads,
                          .vocab_size = config.vocab_size,
                          .rotation = rope_rotation(config.rope, config.head_dim),
                          .spread_heads = spreads_heads(config)};
  auto stream = TROUPE_TRY(device.make_stream(shape));
  Weights loaded = TROUPE_TRY(load_weights(config, shape.kv, loader));
  Buffers buffers;
  for (const BufferSpec& spec : buffer_specs(config, limits)) {
    buffers.*spec.buffer = TROUPE_TRY(device.allocate(spec.format, spec.rows, spec.columns));
  }
  return std::make_unique<DenseDecoder>(std::move(loaded), std::move(buffers), std::move(stream));
}

uint64_t model_memory_bytes(const ModelConfig& config, StepLimits limits) {
  // Room for a device to pad each dimension to its tiles, and for its streams' scratch.
  const auto padded = [](uint64_t size) { return divide_up<uint64_t>(size, 32) * 32; };
  uint64_t bytes = 16 * MiB;
  for (const TensorSpec& spec : tensor_specs(config)) {
    const uint64_t outputs = padded(spec.shape[0]);
    bytes += outputs * sizeof(float);
    if (spec.shape.size() == 2) bytes += outputs * padded(spec.shape[1]) * sizeof(uint16_t);
  }
  for (const BufferSpec& spec : buffer_specs(config, limits)) {
    bytes += spec.rows * padded(spec.columns + 1) * sizeof(float);
  }
  return bytes;
}

}  // namespace troupe
