// The decoder that ModelConfig describes.

#include <deque>
#include <optional>
#include <utility>

#include "model/counting_device.hpp"
#include "model/draft_head.hpp"
#include "model/model.hpp"
#include "model/read_ahead.hpp"

namespace troupe {
namespace {

class Decoder final : public Model {
 public:
  Decoder(const ModelConfig& config, const Share& share, LayerStack stack, std::optional<DraftHead> draft_head)
      : stack_(std::move(stack)),
        stream_(stack_.stream.get()),
        draft_head_(std::move(draft_head)),
        first_token_(share.vocabulary.first),
        receives_features_(config.draft_head && config.draft_head->taps.front() < share.layers.first),
        sends_features_(config.draft_head && config.draft_head->taps.front() < share.layers.end()) {}

  void attach_kv(std::span<std::byte> pool) override {
    stream_->attach_kv(pool);
    if (draft_head_) draft_head_->attach_kv(pool);
  }
  void read_kv(std::vector<KvRun> runs, CopyDone done) override { stream_->read_kv(std::move(runs), std::move(done)); }
  void write_kv(std::vector<KvRun> runs, CopyDone done) override {
    stream_->write_kv(std::move(runs), std::move(done));
  }

  void launch(const StepBatch& batch) override {
    last_samples_ = static_cast<int32_t>(batch.samples.size());
    const Weights& weights = stack_.weights;
    const Buffers& buffers = stack_.buffers;
    stream_->begin(batch);
    if (weights.embeddings) {
      stack_.embed(first_token_);
    } else {
      stream_->receive_from_previous(*buffers.residual);
      if (receives_features_) stream_->receive_from_previous(*buffers.features);
    }
    for (const LayerWeights& layer : std::span(weights.layers).first(weights.layers.size() - (weights.head ? 1 : 0))) {
      attend(layer, Rows::all);
      stack_.finish_layer(layer, Rows::all, *buffers.residual);
    }
    if (weights.head) {
      finish_model();
    } else {
      stream_->send_onward(*buffers.residual);
      if (sends_features_) stream_->send_onward(*buffers.features);
    }
    stream_->submit();
    if (draft_head_) drafted_.push_back(finish_and_draft(batch));
  }

  Result<std::vector<SampledToken>> collect() override {
    if (!draft_head_) return stream_->finish();
    TROUPE_ASSERT(!drafted_.empty());
    auto oldest = std::move(drafted_.front());
    drafted_.pop_front();
    return oldest;
  }

  std::vector<float> last_logits() override {
    return stack_.weights.head ? stream_->download(*stack_.buffers.logits, last_samples_) : std::vector<float>();
  }

  std::vector<float> last_draft_logits() override {
    return draft_head_ ? draft_head_->last_logits() : std::vector<float>();
  }

 private:
  // A draft head's `fc` is linear, so no tap need be kept until the last.
  void add_to_features(const Tap& tap) {
    const Buffers& buffers = stack_.buffers;
    if (tap.norm) {
      stream_->normalise(Rows::all, *buffers.residual, *tap.norm, *buffers.normalised);
    } else {
      stream_->convert(Rows::all, *buffers.residual, *buffers.normalised);
    }
    if (tap.first) {
      stream_->multiply(Rows::all, *buffers.normalised, *tap.product, *buffers.features);
    } else {
      stream_->multiply_add(Rows::all, *buffers.normalised, *tap.product, *buffers.features);
    }
  }

  void attend(const LayerWeights& layer, Rows rows) {
    for (const Tap& tap : layer.taps) add_to_features(tap);
    stream_->normalise(Rows::all, *stack_.buffers.residual, *layer.attention_norm, *stack_.buffers.normalised);
    stack_.project(layer, 0);
    stack_.attend(layer, rows);
  }

  // Once the last layer has stored its KV, only the rows that are sampled matter.
  void finish_model() {
    const LayerWeights& layer = stack_.weights.layers.back();
    Activations& residual = *stack_.buffers.sampled_residual;
    attend(layer, Rows::sampled);
    stream_->select_sampled(*stack_.buffers.residual, residual);
    stack_.finish_layer(layer, Rows::sampled, residual);
    stack_.sample(residual);
  }

  Result<std::vector<SampledToken>> finish_and_draft(const StepBatch& batch) {
    std::vector<SampledToken> sampled = TROUPE_TRY(stream_->finish());
    TROUPE_TRY(draft_head_->run(batch, *stack_.buffers.features, sampled));
    return sampled;
  }

  LayerStack stack_;
  Stream* stream_;
  std::optional<DraftHead> draft_head_;  // in the last stage
  int32_t first_token_;
  bool receives_features_;
  bool sends_features_;
  int32_t last_samples_ = 0;
  std::deque<Result<std::vector<SampledToken>>> drafted_;
};

Result<std::unique_ptr<Model>> build(const ModelConfig& config, const WeightSource& source, Device& device,
                                     StepLimits limits, const Shard& shard, RankGroups groups) {
  const Share share = share_of(config, shard);
  const KvLayout kv = kv_layout(config).part(kv_part(config, shard));
  Weights weights = TROUPE_TRY(load_weights(config, share, kv, source, device));
  const bool drafts = config.draft_head && shard.in_last_stage();
  Weights head_weights = drafts ? TROUPE_TRY(load_draft_head(config, shard, weights, source, device)) : Weights();
  TROUPE_TRY(device.finish_loading());

  LayerStack stack = TROUPE_TRY(LayerStack::make(config, share, kv, std::move(weights), device, limits, shard, groups));
  std::optional<DraftHead> draft_head;
  if (drafts) {
    draft_head.emplace(TROUPE_TRY(DraftHead::make(config, kv, std::move(head_weights), device, limits, shard, groups)));
  }
  return std::make_unique<Decoder>(config, share, std::move(stack), std::move(draft_head));
}

Status check_shard(const ModelConfig& config, const Shard& shard) {
  TROUPE_TRY(check_sizes(config));
  TROUPE_TRY(check_parallelism(config, shard.parallelism));
  if (shard.rank < 0 || shard.rank >= shard.parallelism.ranks()) {
    return bad_input("there is no rank ", shard.rank, " among ", shard.parallelism.ranks());
  }
  return {};
}

class NoWeights final : public WeightSource {
 public:
  Result<HostTensor> tensor(const std::string& /*name*/) const override { return HostTensor{}; }
};

}  // namespace

Result<std::unique_ptr<Model>> load_model(const ModelConfig& config, const WeightSource& weights, Device& device,
                                          StepLimits limits, const Shard& shard, RankGroups groups) {
  TROUPE_TRY(check_shard(config, shard));
  TROUPE_TRY(check_tensors(config, weights));
  ReadAhead source(weights);
  CountingDevice rehearsal(device.footprint(), true);
  TROUPE_TRY(build(config, source, rehearsal, limits, shard, {}));
  source.start();
  return build(config, source, device, limits, shard, groups);
}

Result<RankMemory> rank_memory(const ModelConfig& config, const Footprint& footprint, StepLimits limits,
                               const Shard& shard) {
  TROUPE_TRY(check_shard(config, shard));
  CountingDevice device(footprint, false);
  TROUPE_TRY(build(config, NoWeights(), device, limits, shard, {}));
  return device.memory();
}

}  // namespace troupe
