#include "cluster/routing/work_model.hpp"

#include <algorithm>

namespace troupe {
namespace {

constexpr double bf16_bytes = 2;
// With fewer rows a step waits on memory, and says little about arithmetic.
constexpr size_t arithmetic_bound_rows = 48;
// A smaller transfer measures latency.
constexpr double bandwidth_bound_bytes = 1 << 20;

double layer_weights(const ModelConfig& config) {
  const double attention = 2.0 * (config.heads + config.kv_heads) * config.head_dim;
  return (attention + (3.0 * config.mlp_size)) * config.hidden_size * config.layers();
}

}  // namespace

WorkModel::WorkModel(const ModelConfig& config)
    : flops_per_token_(2 * layer_weights(config)),
      flops_per_attended_token_(4.0 * config.layers() * config.heads * config.head_dim),
      weight_bytes_(bf16_bytes * (layer_weights(config) + (1.0 * config.vocab_size * config.hidden_size))),
      kv_bytes_per_token_(2 * bf16_bytes * config.layers() * config.kv_heads * config.head_dim) {}

double WorkModel::flops(int64_t first, int64_t end) const {
  const double mean_position = static_cast<double>(first + end) / 2;
  return static_cast<double>(end - first) * (flops_per_token_ + (mean_position * flops_per_attended_token_));
}

RateMeter::RateMeter(const WorkModel& work) : work_(work) {
  // A first transfer pays for its connection and for touching new pages, and must not set the rate alone.
  fetches_.add(rates_.fetch_bytes_per_second);
}

void RateMeter::add_step(const StepBatch& batch, double seconds) {
  if (seconds <= 0) return;
  double flops = 0;
  int64_t tokens_in_flight = 0;
  for (const SequenceSpan& span : batch.spans) {
    flops += work_.flops(span.first_position, span.first_position + span.token_count);
    tokens_in_flight += span.first_position;
  }
  if (batch.tokens.size() == batch.samples.size()) {
    rates_.read_bytes_per_second = reads_.add(work_.step_bytes(tokens_in_flight) / seconds);
  } else if (batch.tokens.size() >= batch.samples.size() + arithmetic_bound_rows) {
    rates_.flops_per_second = arithmetic_.add(flops / seconds);
  }
}

void RateMeter::add_fetch(double bytes, double seconds) {
  if (seconds > 0 && bytes >= bandwidth_bound_bytes) rates_.fetch_bytes_per_second = fetches_.add(bytes / seconds);
}

double RateMeter::Median::add(double sample) {
  recent_[count_++ % recent_.size()] = sample;
  auto sorted = recent_;
  const size_t size = std::min(count_, recent_.size());
  std::nth_element(sorted.begin(), sorted.begin() + (size / 2), sorted.begin() + size);
  return sorted[size / 2];
}

}  // namespace troupe
