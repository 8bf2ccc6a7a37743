// Steps in flight, copies of KV, and exchanges between ranks.

#include <algorithm>

#include "base/units.hpp"
#include "tests/conformance/rank_threads.hpp"
#include "tests/conformance/rig.hpp"

namespace troupe::conformance {
namespace {

void kv_copies_move_their_runs(Backend& backend) {
  Rig rig(backend, 1);
  rig.start(plain_shape(), {}, 40);
  std::mt19937 random(7);
  std::vector<std::byte> source(rig.pool().size());
  for (std::byte& byte : source) byte = static_cast<std::byte>(random());
  std::vector<std::byte> expected(source.size(), std::byte{0xff});
  std::vector<std::byte> back(source.size());
  std::vector<KvRun> writes;
  std::vector<KvRun> reads;
  // Out of order, and at any alignment in the host's memory.
  size_t host = 3;
  for (const auto& [offset, bytes] :
       {std::pair<size_t, size_t>{source.size() - 48, 48}, {0, 16}, {4112, 70000}, {32, 2048}}) {
    writes.push_back({offset, &source[host], bytes});
    reads.push_back({offset, &back[host], bytes});
    std::copy_n(&source[host], bytes, &expected[offset]);
    host += bytes;
  }
  await_copy([&](CopyDone done) { rig.stream().write_kv(writes, std::move(done)); });
  await_copy([&](CopyDone done) { rig.stream().write_kv({}, std::move(done)); });
  await_copy([&](CopyDone done) { rig.stream().read_kv(reads, std::move(done)); });
  require(rig.read_pool() == expected, "the pool does not hold just what was written");
  require(std::equal(&source[3], &source[host], &back[3]) && back[2] == std::byte{} && back[host] == std::byte{},
          "reading does not give just what was written");
}

// Spans of one token each.
StepBatch decoding_batch(int32_t spans, int32_t position) {
  StepBatch batch{.tokens = std::vector<TokenId>(spans)};
  for (int32_t i = 0; i < spans; ++i) {
    batch.spans.push_back({position, 1, {{i}}});
    batch.samples.push_back(greedy_sample(i));
  }
  return batch;
}

void steps_carry_tokens(Backend& backend) {
  constexpr int32_t vocab_size = 37;
  const auto successor = [](TokenId token) { return (5 * token + 3) % vocab_size; };
  std::vector<float> logits(size_t{vocab_size} * vocab_size);
  for (TokenId token = 0; token < vocab_size; ++token) logits[token * vocab_size + successor(token)] = 1;
  Rig rig(backend, 8);
  const Activations& all = rig.input(Values(vocab_size, logits));
  Activations& sampled = rig.allocate(Format::f32, vocab_size);
  rig.start(plain_shape(vocab_size), {}, 8);

  // The number of rows changes, and comes back to what it was. Each step is launched before the last has finished.
  const std::vector<int32_t> sizes{3, 3, 3, 8, 1, 5, 6, 3, 3, 8};
  std::vector<StepBatch> batches(sizes.size());
  std::vector<std::vector<TokenId>> expected(sizes.size());
  const auto finish = [&](size_t step) {
    std::vector<TokenId> tokens;
    for (const SampledToken& token : must(rig.stream().finish())) tokens.push_back(token.token);
    require(tokens == expected[step], "step ", step, " drew the wrong tokens");
  };
  for (int32_t step = 0; step < std::ssize(sizes); ++step) {
    StepBatch& batch = batches[step] = decoding_batch(sizes[step], step);
    if (step == 5) batch.samples.erase(batch.samples.begin() + 1);
    if (step == 7) batch.samples.clear();
    std::vector<TokenId> tokens(sizes[step]);
    const auto earlier = static_cast<int32_t>(step == 0 ? 0 : expected[step - 1].size());
    for (int32_t row = 0; row < sizes[step]; ++row) {
      tokens[row] = batch.tokens[row] = (step + 4 * row) % vocab_size;
      if (row >= earlier || (row + step) % 3 == 0) continue;
      batch.carried.push_back({row, earlier - 1 - row});
      tokens[row] = expected[step - 1][earlier - 1 - row];
    }
    for (const SampleRequest& sample : batch.samples) expected[step].push_back(successor(tokens[sample.row]));
    rig.launch(batch, [&](Stream& stream) {
      stream.select_sampled(all, sampled);
      stream.sample(sampled);
    });
    if (step > 0) finish(step - 1);
  }
  finish(sizes.size() - 1);
}

void sampled_rows_are_selected(Backend& backend) {
  constexpr int32_t columns = 45;
  std::mt19937 random(7);
  const Values values(9, columns, random);
  Rig rig(backend, values.rows());
  Activations& all = rig.input(values);
  Activations& selected = rig.allocate(Format::f32, columns);
  rig.start();
  StepBatch batch = counting_batch(values.rows());
  std::vector<float> expected;
  for (const int32_t row : {2, 3, 8}) {
    batch.samples.push_back(greedy_sample(row));
    expected.insert(expected.end(), values.row(row).begin(), values.row(row).end());
  }
  rig.run(batch, [&](Stream& stream) {
    stream.select_sampled(all, selected);
    stream.clear(Rows::all, all);
  });
  require(rig.stream().download(selected, 3) == expected, "the wrong rows were selected");
  require(rig.download(all) == std::vector<float>(values.all.size()), "rows were not cleared");
}

constexpr int32_t rank_rows = 5;

// Small whole numbers, whose sums are exact in any order.
Values values_of_rank(int32_t rank, int32_t columns) {
  std::vector<float> numbers(static_cast<size_t>(rank_rows) * columns);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>((i * (rank + 2) + rank) % 251);
  return {columns, numbers};
}

void on_each_group(Backend& backend, const std::function<void(Rig&, Collectives&)>& body) {
  for (int32_t ranks = 2; ranks <= std::min(3, backend.promises().most_ranks); ++ranks) {
    must(backend.run_ranks(ranks, [&](Device& device, Collectives& group) {
      return guarded([&] {
        Rig rig(backend, device, rank_rows);
        body(rig, group);
        meet_other_ranks();
      });
    }));
  }
}

void stage_reduces_and_gathers(Backend& backend) {
  on_each_group(backend, [](Rig& rig, Collectives& group) {
    constexpr int32_t columns = 45;
    constexpr int32_t vocab_size = 65;
    const int32_t widest = divide_up(vocab_size, group.size());
    const auto share_of = [&](int32_t rank) {
      return values_of_rank(rank, std::min(widest, vocab_size - rank * widest));
    };
    Activations& all = rig.input(values_of_rank(group.rank(), columns));
    Activations& sampled = rig.input(values_of_rank(group.rank(), columns));
    const Activations& share = rig.input(share_of(group.rank()));
    Activations& logits = rig.allocate(Format::f32, vocab_size);
    StreamShape shape = plain_shape(vocab_size);
    shape.stage_ranks = group.size();
    rig.start(shape, {.stage = &group});
    meet_other_ranks();

    std::vector<float> sums(size_t{rank_rows} * columns);
    for (int32_t rank = 0; rank < group.size(); ++rank) {
      std::ranges::transform(sums, values_of_rank(rank, columns).all, sums.begin(), std::plus());
    }
    for (const int32_t samples : {0, 3}) {
      StepBatch batch = counting_batch(rank_rows);
      std::vector<float> joined;
      for (int32_t row = 0; row < samples; ++row) {
        batch.samples.push_back(greedy_sample(row + 1));
        for (int32_t rank = 0; rank < group.size(); ++rank) {
          const Values part = share_of(rank);
          joined.insert(joined.end(), part.row(row).begin(), part.row(row).end());
        }
      }
      rig.run(batch, [&](Stream& stream) {
        stream.all_reduce(Rows::all, all);
        stream.all_reduce(Rows::sampled, sampled);
        stream.gather_logits(share, logits);
      });
      require(rig.download(all) == sums, "the sums of all rows are wrong");
      require(rig.stream().download(sampled, samples) == std::vector(sums.begin(), sums.begin() + samples * columns),
              "the sums of the sampled rows are wrong");
      require(rig.stream().download(logits, samples) == joined, "the logits are not the shares end to end");
    }
  });
}

void pipeline_passes_rows(Backend& backend) {
  on_each_group(backend, [](Rig& rig, Collectives& group) {
    constexpr int32_t columns = 45;
    Activations& values = rig.input(values_of_rank(group.rank(), columns));
    StreamShape shape = plain_shape();
    shape.pipeline_stages = group.size();
    rig.start(shape, {.pipeline = &group});
    meet_other_ranks();
    for (const int32_t rows : {2, rank_rows}) {
      rig.run(counting_batch(rows), [&](Stream& stream) {
        if (group.rank() > 0) stream.receive_from_previous(values);
        if (group.rank() + 1 < group.size()) stream.send_onward(values);
      });
      std::vector<float> expected = values_of_rank(0, columns).all;
      expected.resize(static_cast<size_t>(rows) * columns);
      require(rig.stream().download(values, rows) == expected, "the first stage's ", rows, " rows did not arrive");
    }
  });
}

}  // namespace

std::vector<Check> stream_checks() {
  return {check<kv_copies_move_their_runs>("KvCopiesMoveJustTheirRuns"),
          check<steps_carry_tokens>("StepsInFlightCarryTokensAndChangeSize"),
          check<sampled_rows_are_selected>("SampledRowsAreSelectedAndRowsCleared"),
          check<stage_reduces_and_gathers>("RanksOfAStageReduceAndGather"),
          check<pipeline_passes_rows>("RanksOfAPipelinePassRowsOn")};
}

}  // namespace troupe::conformance
