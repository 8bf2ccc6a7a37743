#include "cpu/cpu_stream.hpp"

#include <algorithm>
#include <utility>

#include "cpu/bf16.hpp"
#include "cpu/paged_attention.hpp"
#include "cpu/sampler.hpp"

namespace troupe::cpu {
namespace {

// The inputs that meet one panel after another should stay in a core's second cache, beside two panels.
constexpr size_t row_block_bytes = 384 * KiB;
// Fewer rows than this would not hide the reading of the weights.
constexpr int32_t least_block_rows = 64;
// A multiple of every kernel's tile height.
constexpr int32_t block_row_multiple = 24;
// Less work than this many values is not worth handing to another thread.
constexpr int32_t task_values = 4096;

// Where a product's weights lie.
struct Panels {
  const std::byte* start = nullptr;
  size_t panel_bytes = 0;
  int32_t count = 0;

  Bytes panel(int32_t index) const { return index < count ? Bytes{start + index * panel_bytes, panel_bytes} : Bytes{}; }
};

// Steps run the same products in the same order, so the last step tells which weights to fetch next.
class ProductOrder {
 public:
  void restart() { index_ = 0; }

  // Notes a product, and returns the one that followed it last time, if any.
  Panels advance(const Panels& current) {
    if (index_ == products_.size()) return {};
    products_[index_++] = current;
    return index_ == products_.size() ? Panels{} : products_[index_];
  }

 private:
  // Products past this many just go without the hint.
  static constexpr size_t most_products = 1024;

  std::vector<Panels> products_ = std::vector<Panels>(most_products);
  size_t index_ = 0;
};

void add_remainders(const Remainders& remainders, std::span<float> row) {
  for (int32_t i = 0; i < row_remainders; ++i) {
    const Pair value = remainders.values[i];
    const bool second = value > 0xffffU;
    row[2 * remainders.pairs[i] + (second ? 1 : 0)] += from_bf16(second ? value >> 16U : value);
  }
}

class CpuStream final : public Stream {
 public:
  CpuStream(Machine& machine, const StreamShape& shape)
      : kernels_(machine.kernels),
        pool_(*machine.pool),
        limits_(shape.limits),
        vocab_size_(shape.vocab_size),
        attention_(machine, shape) {
    fit_threads();
  }

  void attach_kv(std::span<std::byte> pool) override { attention_.attach(pool); }

  void begin(const StepBatch& batch) override {
    TROUPE_ASSERT(std::ssize(batch.tokens) <= limits_.tokens && std::ssize(batch.samples) <= limits_.samples);
    for (const SampleRequest& sample : batch.samples) {
      TROUPE_ASSERT(sample.row >= 0 && sample.row < std::ssize(batch.tokens) && sample.params);
    }
    fit_threads();
    batch_ = &batch;
    order_.restart();
    attention_.begin(batch);
  }

  void embed(const Linear& table, Activations& out) override {
    const CpuLinear& weights = on_cpu(table);
    const CpuActivations& to = checked(out, Rows::all, weights.inputs);
    pool_.for_each(count(Rows::all), 1, [&](int32_t row) {
      const TokenId token = batch_->tokens[row];
      TROUPE_ASSERT(token >= 0 && token < weights.outputs);
      // An earlier step that overflowed may have left NaN in the padding.
      std::fill(to.floats(row) + to.columns, to.floats(row) + pad_columns(to.columns), 0.0F);
      weights.unpack(token, to.floats(row));
    });
  }

  void normalise(Rows rows, const Activations& in, const Norm& norm, Activations& out) override {
    const CpuActivations& from = on_cpu(in);
    CpuActivations& to = overwritten(out, rows, from.columns);
    to.normalised = true;
    pool_.for_each(count(rows), divide_up(task_values, from.columns), [&](int32_t row) {
      kernels_.normalise(from.floats(row), from.columns, view_of(&norm), to.view(row).data, to.remainders[row]);
    });
  }

  void multiply(Rows rows, const Activations& in, const Linear& linear, Activations& out) override {
    multiply_panels(rows, in, on_cpu(linear), on_cpu(linear).gated ? Epilogue::gate : Epilogue::store, out);
  }

  void multiply_add(Rows rows, const Activations& in, const Linear& linear, Activations& sum) override {
    TROUPE_ASSERT(!on_cpu(linear).gated);
    multiply_panels(rows, in, on_cpu(linear), Epilogue::add, sum);
  }

  void attend(Rows rows, const Activations& qkv, const AttentionLayer& layer, Activations& out) override {
    attention_.run(rows, on_cpu(qkv), layer, overwritten(out, rows, on_cpu(out).columns));
  }

  void select_sampled(const Activations& in, Activations& out) override {
    const CpuActivations& from = on_cpu(in);
    const CpuActivations& to = checked(out, Rows::sampled, from.columns);
    for (int32_t i = 0; i < count(Rows::sampled); ++i) {
      std::copy_n(from.floats(batch_->samples[i].row), pad_columns(from.columns), to.floats(i));
    }
  }

  void sample(const Activations& logits) override {
    sampled_.resize(batch_->samples.size());
    pool_.run(count(Rows::sampled), [&](Task task) {
      sampled_[task.index] =
          samplers_[task.thread].sample(on_cpu(logits).floats(task.index), batch_->samples[task.index]);
    });
  }

  std::vector<SampledToken> finish() override {
    batch_ = nullptr;
    return std::exchange(sampled_, {});
  }

  std::vector<float> download(const Activations& activations, int32_t rows) override {
    const CpuActivations& from = on_cpu(activations);
    TROUPE_ASSERT(rows <= from.rows);
    std::vector<float> values(static_cast<size_t>(rows) * from.columns);
    auto out = values.begin();
    for (int32_t row = 0; row < rows; ++row) {
      if (from.element_bytes == sizeof(float)) {
        out = std::copy_n(from.floats(row), from.columns, out);
      } else {
        const auto* halves = reinterpret_cast<const uint16_t*>(from.view(row).data);
        out = std::transform(halves, halves + from.columns, out, from_bf16);
        if (from.normalised) add_remainders(from.remainders[row], {out - from.columns, out});
      }
    }
    return values;
  }

 private:
  void fit_threads() {
    if (std::ssize(samplers_) == pool_.threads()) return;
    samplers_ = std::vector(pool_.threads(), Sampler(kernels_, vocab_size_));
    attention_.fit_threads();
  }

  int32_t count(Rows rows) const {
    return static_cast<int32_t>(rows == Rows::all ? batch_->tokens.size() : batch_->samples.size());
  }

  const CpuActivations& checked(const Activations& activations, Rows rows, int32_t columns) const {
    const CpuActivations& own = on_cpu(activations);
    TROUPE_ASSERT(count(rows) <= own.rows && own.columns == columns);
    return own;
  }

  CpuActivations& overwritten(Activations& activations, Rows rows, int32_t columns) const {
    checked(activations, rows, columns);
    on_cpu(activations).normalised = false;
    return on_cpu(activations);
  }

  void multiply_panels(Rows rows, const Activations& in, const CpuLinear& linear, Epilogue epilogue, Activations& out) {
    const CpuActivations& from = checked(in, rows, linear.inputs);
    const CpuActivations& to = overwritten(out, rows, linear.outputs);
    const Panels weights{reinterpret_cast<const std::byte*>(linear.panel(0)), linear.panel_bytes(), linear.panels()};
    const Panels following = order_.advance(weights);
    const int32_t total = count(rows);
    if (total == 0) return;
    const int32_t most_rows = std::max(least_block_rows, static_cast<int32_t>(row_block_bytes / from.stride_bytes));
    const int32_t even_rows = divide_up(total, divide_up(total, most_rows));
    const int32_t block_rows = divide_up(even_rows, block_row_multiple) * block_row_multiple;
    const int32_t panels = weights.count;

    pool_.run(divide_up(total, block_rows) * panels, [&](Task task) {
      const int32_t row = task.index / panels * block_rows;
      const int32_t panel = task.index % panels;
      kernels_.multiply({.in = from.view(row),
                         .remainders = from.normalised ? &from.remainders[row] : nullptr,
                         .rows = std::min(block_rows, total - row),
                         .pairs = linear.pairs(),
                         .panel = linear.panel(panel),
                         .bias = linear.panel_bias(panel),
                         .upcoming = task.has_next ? weights.panel((panel + 1) % panels)
                                                   : following.panel(pool_.first_task(following.count, task.thread)),
                         .epilogue = epilogue,
                         .out = to.view(row, panel * linear.panel_outputs())});
    });
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  StepLimits limits_;
  int32_t vocab_size_;
  PagedAttention attention_;
  ProductOrder order_;
  std::vector<Sampler> samplers_;  // one a thread
  const StepBatch* batch_ = nullptr;
  std::vector<SampledToken> sampled_;
};

}  // namespace

Result<std::unique_ptr<Stream>> make_cpu_stream(Machine& machine, const StreamShape& shape) {
  if (shape.kv.head_dim > max_head_dim) {
    return unsupported("head_dim is ", shape.kv.head_dim, ", and the CPU back end handles at most ", max_head_dim);
  }
  return std::make_unique<CpuStream>(machine, shape);
}

}  // namespace troupe::cpu
