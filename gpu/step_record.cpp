#include "gpu/step_record.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace troupe::gpu {
namespace {

// Beyond these, a step is long beside the time that its launches take.
constexpr int32_t most_graph_rows = 512;
constexpr int32_t most_span_rows = 16;  // a token and its draft

// 1, 2, 4, then multiples of 8 up to 128, then of 32.
int32_t bucket_rows(int32_t rows) {
  if (rows <= 8) return static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(rows)));
  const int32_t multiple = rows <= 128 ? 8 : 32;
  return divide_up(rows, multiple) * multiple;
}

}  // namespace

void StepRecord::begin(const StepBatch& batch) {
  batch_ = &batch;
  operations_.clear();
  signature_.clear();
  least_rows_ = std::numeric_limits<int32_t>::max();
}

int32_t StepRecord::count(Rows rows) const {
  return static_cast<int32_t>(rows == Rows::all ? batch_->tokens.size() : batch_->samples.size());
}

void StepRecord::add(const char* name, Rows rows, std::initializer_list<Operand> operands, Enqueue enqueue) {
  append({.name = name, .rows = rows, .enqueue = std::move(enqueue)}, operands);
}

void StepRecord::add_direct(const char* name, Rows rows, std::initializer_list<Operand> operands, Enqueue enqueue) {
  append({.name = name, .rows = rows, .direct = true, .enqueue = std::move(enqueue)}, operands);
}

void StepRecord::uses(const CudaActivations& activations, Rows rows) {
  TROUPE_ASSERT(activations.rows >= count(rows));
  if (count(rows) > 0) least_rows_ = std::min(least_rows_, activations.rows);
}

void StepRecord::append(Operation operation, std::initializer_list<Operand> operands) {
  if (count(operation.rows) == 0) return;
  signature_.push_back(Operand(operation.name).bits);
  signature_.push_back(static_cast<uint64_t>(operation.rows));
  for (const Operand& operand : operands) {
    signature_.push_back(operand.bits);
    if (operand.activations != nullptr) uses(*operand.activations, operation.rows);
  }
  operation.signature_end = signature_.size();
  operations_.push_back(std::move(operation));
}

// Every row is sampled or none is, so padding never falls on a row that the step uses.
std::optional<Bucket> StepRecord::bucket(const StepLimits& limits) const {
  const int32_t tokens = count(Rows::all);
  const int32_t samples = count(Rows::sampled);
  if (tokens == 0 || tokens > most_graph_rows || (samples != 0 && samples != tokens)) return std::nullopt;
  const int32_t longest = samples == 0 ? 1 : most_span_rows;
  if (std::ranges::any_of(batch_->spans, [&](const SequenceSpan& span) { return span.token_count > longest; })) {
    return std::nullopt;
  }
  const int32_t rows = std::min({bucket_rows(tokens), least_rows_, limits.tokens});
  if (samples == 0) return Bucket{rows, 0};
  return Bucket{std::min(rows, limits.samples), std::min(rows, limits.samples)};
}

Status StepRecord::run(Context& context, std::optional<Bucket> padded, const void* owner) const {
  if (!padded) return enqueue_all(operations_, std::nullopt);
  size_t signature_start = 0;
  for (auto first = operations_.begin(); first != operations_.end();) {
    const auto end =
        std::find_if(first, operations_.end(), [&](const Operation& next) { return next.direct != first->direct; });
    const std::span<const Operation> operations(first, end);
    const size_t signature_end = operations.back().signature_end;
    if (first->direct) {
      TROUPE_TRY(enqueue_all(operations, std::nullopt));
    } else {
      Graphs::Signature signature{Operand(owner).bits, Operand(padded->rows).bits, Operand(padded->samples).bits};
      signature.insert(signature.end(), signature_.data() + signature_start, signature_.data() + signature_end);
      TROUPE_TRY(context.graphs().run(signature, context.compute(), [&] { return enqueue_all(operations, padded); }));
    }
    signature_start = signature_end;
    first = end;
  }
  return {};
}

Status StepRecord::enqueue_all(std::span<const Operation> operations, std::optional<Bucket> padded) const {
  const Bucket rows = padded.value_or(Bucket{count(Rows::all), count(Rows::sampled)});
  for (const Operation& operation : operations) {
    TROUPE_TRY(operation.enqueue(operation.rows == Rows::all ? rows.rows : rows.samples));
    TROUPE_TRY(launch_status(operation.name));
  }
  return {};
}

}  // namespace troupe::gpu
