#include "cpu/cpu_stream.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>
#include <utility>

#include "cpu/expert_mixer.hpp"
#include "cpu/latent_attention.hpp"
#include "cpu/packer.hpp"
#include "cpu/sampler.hpp"
#include "device/bf16.hpp"

namespace troupe::cpu {
namespace {

// Less work than this many values is not worth handing to another thread.
constexpr int32_t task_values = 4096;

void add_remainders(const Remainders& remainders, std::span<float> row) {
  for (int32_t i = 0; i < row_remainders; ++i) {
    const Pair value = remainders.values[i];
    const bool second = value > 0xffffU;
    row[2 * remainders.pairs[i] + (second ? 1 : 0)] += widen_bf16(second ? value >> 16U : value);
  }
}

void widen_row(const Grid& from, int32_t row, float* out) {
  if (from.element_bytes == sizeof(float)) {
    std::copy_n(from.floats(row), from.columns, out);
    return;
  }
  const auto* halves = reinterpret_cast<const uint16_t*>(from.view(row).data);
  std::transform(halves, halves + from.columns, out, widen_bf16);
  if (from.normalised) add_remainders(from.remainders[row], {out, out + from.columns});
}

// All that works in a stream's own memory.
struct Parts {
  Multiplier multiplier;
  PagedAttention attention;
  std::span<TokenId> tokens;
  std::span<float> logit_shares;  // this rank's, then every rank's, each [sample][widest share]
  std::optional<ExpertMixer> experts;
  std::optional<LatentAttention> latent;

  Parts(Carver& carver, const Kernels& kernels, const StreamShape& shape)
      : multiplier(carver, kernels, shape),
        attention(carver, kernels, shape),
        tokens(carver.take<TokenId>(shape.limits.tokens)) {
    if (shape.stage_ranks > 1) {
      const size_t share = divide_up(shape.vocab_size, shape.stage_ranks);
      logit_shares = carver.take<float>(share * shape.limits.samples * (1 + shape.stage_ranks));
    }
    if (shape.experts) experts.emplace(carver, kernels, *shape.experts, most_rows(shape.limits));
    if (shape.latent) latent.emplace(carver, kernels, shape);
  }
};

class CpuStream final : public Stream {
 public:
  CpuStream(const Machine& machine, StreamShape shape, RankGroups groups, std::shared_ptr<std::byte> memory)
      : kernels_(machine.kernels),
        pool_(machine.pool),
        shape_(std::move(shape)),
        groups_(groups),
        memory_(std::move(memory)),
        carver_(memory_.get()),
        parts_(carver_, kernels_, shape_) {
    fit_threads();
  }

  void attach_kv(std::span<std::byte> pool) override {
    kv_ = pool;
    parts_.attention.attach(pool);
  }

  void read_kv(std::vector<KvRun> runs, CopyDone done) override {
    for (const KvRun& run : runs) std::memcpy(run.host, place_of(run), run.bytes);
    done({});
  }

  void write_kv(std::vector<KvRun> runs, CopyDone done) override {
    for (const KvRun& run : runs) std::memcpy(place_of(run), run.host, run.bytes);
    done({});
  }

  void begin(const StepBatch& batch) override {
    TROUPE_ASSERT(std::ssize(batch.tokens) <= shape_.limits.tokens &&
                  std::ssize(batch.samples) <= shape_.limits.samples);
    for (const SampleRequest& sample : batch.samples) {
      TROUPE_ASSERT(sample.row >= 0 && sample.row < std::ssize(batch.tokens) && sample.params);
    }
    batch_ = &batch;
    if (!health_) return;
    fit_threads();
    std::ranges::copy(batch.tokens, parts_.tokens.begin());
    for (const auto [row, sample] : batch.carried) {
      TROUPE_ASSERT(row >= 0 && row < std::ssize(batch.tokens) && sample >= 0 && sample < std::ssize(last_drawn_));
      parts_.tokens[row] = last_drawn_[sample];
    }
    parts_.multiplier.begin_step();
    parts_.attention.begin(pool_, batch);
  }

  void embed(const Linear& table, int32_t first_token, Activations& out) override {
    const PanelLayout& layout = on_cpu(table).layout;
    TROUPE_ASSERT(!layout.quantised() && !layout.gated);
    const Grid& to = checked(out, Rows::all, layout.shape.inputs);
    pool_.for_each(count(Rows::all), 1, [&](int32_t row) {
      // An earlier step that overflowed may have left NaN in the padding.
      std::fill_n(to.floats(row), pad_columns(to.columns), 0.0F);
      const int64_t index = int64_t{parts_.tokens[row]} - first_token;
      if (index >= 0 && index < layout.shape.outputs)
        unpack_row(on_cpu(table), static_cast<int32_t>(index), to.floats(row));
    });
  }

  void normalise(Rows rows, const Activations& in, const Norm& norm, Activations& out) override {
    const Grid& from = on_cpu(in);
    Grid& to = overwritten(out, rows, from.columns);
    to.normalised = true;
    pool_.for_each(count(rows), divide_up(task_values, from.columns), [&](int32_t row) {
      kernels_.normalise(from.floats(row), from.columns, view_of(&norm), to.view(row).data, to.remainders[row]);
    });
  }

  void convert(Rows rows, const Activations& in, Activations& out) override {
    const Grid& from = on_cpu(in);
    const Grid& to = overwritten(out, rows, from.columns);
    pool_.for_each(count(rows), divide_up(task_values, from.columns), [&](int32_t row) {
      if (to.element_bytes == sizeof(float)) {
        widen_row(from, row, to.floats(row));
      } else {
        kernels_.make_operands(from.floats(row), pad_columns(from.columns), to.view(row).data);
      }
    });
  }

  void multiply(Rows rows, const Activations& in, const Linear& linear, Activations& out) override {
    multiply_panels(rows, in, on_cpu(linear), on_cpu(linear).layout.gated ? Epilogue::gate : Epilogue::store, out);
  }

  void multiply_add(Rows rows, const Activations& in, const Linear& linear, Activations& sum) override {
    TROUPE_ASSERT(!on_cpu(linear).layout.gated);
    multiply_panels(rows, in, on_cpu(linear), Epilogue::add, sum);
  }

  void mix_experts(Rows rows, const Activations& in, const Activations& router_logits, const Experts& experts,
                   Activations& sum) override {
    const auto& weights = static_cast<const CpuExperts&>(experts);
    const ExpertsShape& shape = weights.layout.shape;
    parts_.experts.value().run(pool_, parts_.multiplier, count(rows), checked(in, rows, shape.gate.inputs),
                               checked(router_logits, rows, shape.routing.experts), weights,
                               checked(sum, rows, shape.down.outputs));
  }

  void attend(Rows rows, const Activations& qkv, const AttentionLayer& layer, Activations& out) override {
    if (!health_) return;
    const int32_t query_columns = shape_.heads * shape_.kv.head_dim;
    const Grid& from = checked(qkv, Rows::all, query_columns + 2 * shape_.kv.kv_heads * shape_.kv.head_dim);
    parts_.attention.store(pool_, from, query_columns, layer);
    parts_.attention.attend(pool_, rows, from, layer, overwritten(out, rows, query_columns));
  }

  void attend_latent(Rows rows, const Activations& queries, const Activations& compressed, const LatentLayer& layer,
                     Activations& out) override {
    if (!health_) return;
    parts_.latent.value().run(pool_, parts_.multiplier, parts_.attention, rows, on_cpu(queries), on_cpu(compressed),
                              layer, overwritten(out, rows, on_cpu(out).columns));
  }

  void select_sampled(const Activations& in, Activations& out) override {
    const Grid& from = on_cpu(in);
    const Grid& to = checked(out, Rows::sampled, from.columns);
    for (int32_t i = 0; i < count(Rows::sampled); ++i) {
      std::copy_n(from.floats(batch_->samples[i].row), pad_columns(from.columns), to.floats(i));
    }
  }

  void sample(const Activations& logits) override {
    const Grid& from = checked(logits, Rows::sampled, shape_.vocab_size);
    sampled_.resize(count(Rows::sampled));
    pool_.run(count(Rows::sampled), [&](Task task) {
      sampled_[task.index] = samplers_[task.thread].sample(from.floats(task.index), batch_->samples[task.index]);
    });
  }

  void clear(Rows rows, Activations& values) override { std::ranges::fill(floats_of(values, rows), 0.0F); }

  void all_reduce(Rows rows, Activations& values) override {
    if (count(rows) > 0) health_ = groups_.stage->all_reduce(floats_of(values, rows));
  }

  void gather_logits(const Activations& share, Activations& logits) override {
    const int32_t rows = count(Rows::sampled);
    if (rows == 0) return;
    const Grid& from = on_cpu(share);
    const Grid& to = checked(logits, Rows::sampled, shape_.vocab_size);
    const size_t widest = divide_up(shape_.vocab_size, shape_.stage_ranks);
    const std::span<float> own = parts_.logit_shares.first(rows * widest);
    const std::span<float> all = parts_.logit_shares.subspan(own.size(), own.size() * shape_.stage_ranks);
    for (int32_t row = 0; row < rows; ++row) std::copy_n(from.floats(row), from.columns, &own[row * widest]);
    health_ = groups_.stage->all_gather(std::as_bytes(own), std::as_writable_bytes(all));
    pool_.for_each(count(Rows::sampled), 1, [&](int32_t row) {
      const size_t columns = to.columns;
      for (size_t first = 0; first < columns; first += widest) {
        std::copy_n(&all[first * rows + row * widest], std::min(widest, columns - first), to.floats(row) + first);
      }
    });
  }

  void send_onward(const Activations& values) override {
    if (count(Rows::all) == 0) return;
    health_ = groups_.pipeline->send(groups_.pipeline->rank() + 1, std::as_bytes(floats_of(values, Rows::all)));
  }

  void receive_from_previous(Activations& values) override {
    if (count(Rows::all) == 0) return;
    health_ =
        groups_.pipeline->receive(groups_.pipeline->rank() - 1, std::as_writable_bytes(floats_of(values, Rows::all)));
  }

  void submit() override {
    batch_ = nullptr;
    last_drawn_.clear();
    for (const SampledToken& sampled : sampled_) last_drawn_.push_back(sampled.token);
    if (health_) {
      submitted_.emplace_back(std::exchange(sampled_, {}));
    } else {
      submitted_.emplace_back(health_.error());
    }
  }

  Result<std::vector<SampledToken>> finish() override {
    TROUPE_ASSERT(!submitted_.empty());
    auto oldest = std::move(submitted_.front());
    submitted_.pop_front();
    return oldest;
  }

  std::vector<float> download(const Activations& activations, int32_t rows) override {
    const Grid& from = on_cpu(activations);
    TROUPE_ASSERT(rows <= from.rows);
    std::vector<float> values(static_cast<size_t>(rows) * from.columns);
    for (int32_t row = 0; row < rows; ++row) widen_row(from, row, &values[static_cast<size_t>(row) * from.columns]);
    return values;
  }

 private:
  void fit_threads() {
    if (std::ssize(samplers_) == pool_.threads()) return;
    samplers_ = std::vector(pool_.threads(), Sampler(kernels_, shape_.vocab_size));
    parts_.attention.fit_threads(pool_.threads());
  }

  // After a failure, operations cover no rows.
  int32_t count(Rows rows) const { return health_ ? parts_.attention.count(rows) : 0; }

  std::byte* place_of(const KvRun& run) const {
    TROUPE_ASSERT(run.pool_offset + run.bytes <= kv_.size());
    return kv_.data() + run.pool_offset;
  }

  const Grid& checked(const Activations& activations, Rows rows, int32_t columns) const {
    const Grid& grid = on_cpu(activations);
    TROUPE_ASSERT(count(rows) <= grid.rows && grid.columns == columns);
    return grid;
  }

  Grid& overwritten(Activations& activations, Rows rows, int32_t columns) const {
    checked(activations, rows, columns);
    on_cpu(activations).normalised = false;
    return on_cpu(activations);
  }

  std::span<float> floats_of(const Activations& activations, Rows rows) const {
    return checked(activations, rows, on_cpu(activations).columns).first_rows(count(rows));
  }

  void multiply_panels(Rows rows, const Activations& in, const CpuLinear& linear, Epilogue epilogue, Activations& out) {
    const Grid& from = checked(in, rows, linear.layout.shape.inputs);
    const Grid& to = overwritten(out, rows, linear.layout.shape.outputs);
    parts_.multiplier.add(linear.memory.get(), from, 0, count(rows));
    parts_.multiplier.run(pool_, linear.layout, from, epilogue, to);
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  StreamShape shape_;
  RankGroups groups_;
  std::shared_ptr<std::byte> memory_;
  Carver carver_;
  Parts parts_;
  std::vector<Sampler> samplers_;  // one a thread
  std::span<std::byte> kv_;

  Status health_;
  const StepBatch* batch_ = nullptr;
  std::vector<SampledToken> sampled_;
  std::vector<TokenId> last_drawn_;
  std::deque<Result<std::vector<SampledToken>>> submitted_;
};

}  // namespace

uint64_t stream_bytes(const Kernels& kernels, const StreamShape& shape) {
  Carver carver;
  const Parts measured(carver, kernels, shape);
  return carver.bytes();
}

uint64_t stream_bytes_per_thread(const Kernels& kernels, const StreamShape& shape) {
  Carver carver;
  return PagedAttention(carver, kernels, shape).bytes_per_thread() + Sampler::bytes_per_token * shape.vocab_size;
}

Result<std::unique_ptr<Stream>> make_cpu_stream(const Machine& machine, Arena& arena, const StreamShape& shape,
                                                RankGroups groups) {
  const KvLayout& kv = shape.kv;
  for (const int32_t size : {kv.head_dim - kv.latent_dim, kv.latent_dim}) {
    if (size > max_head_dim || size % 2 != 0) {
      return unsupported("a head or latent has ", size,
                         " dimensions, and the CPU back end handles an even number of at most ", max_head_dim);
    }
  }
  auto memory = TROUPE_TRY(arena.allocate<std::byte>(stream_bytes(machine.kernels, shape)));
  return std::make_unique<CpuStream>(machine, shape, groups, std::move(memory));
}

}  // namespace troupe::cpu
