#include <algorithm>
#include <chrono>
#include <functional>
#include <iterator>
#include <latch>
#include <numeric>
#include <thread>

#include "gpu/memory_layout.hpp"
#include "tests/gpu/backend/rig.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr int32_t columns = 7;
// For a rank that is meant to miss it, and long enough for one that is not.
constexpr Duration short_deadline = 2s;

class CudaGroups : public OnCuda {};

// Rank r's row for token t is 16 * r + t in every column.
struct Rank {
  int32_t number;
  std::unique_ptr<GpuDevice> device = make_gpu(number);
  std::unique_ptr<Collectives> group;
  std::span<std::byte> pool = must(device->allocate_kv(256));
  std::unique_ptr<Linear> table;
  std::unique_ptr<Activations> values = must(device->allocate(Format::f32, 4, columns));
  std::unique_ptr<Stream> stream;
  StepBatch batch = batch_of({1, 2, 3});

  explicit Rank(const GpuGroup& joining) : number(joining.rank), group(must(device->join(joining))) {
    std::vector<float> rows;
    for (int32_t token = 0; token < 16; ++token) rows.insert(rows.end(), columns, 16.0F * number + token);
    table = must(device->load_linear(matrix_of(16, columns, rows)));
    open({group.get(), group.get()}, plain_shape(4));
  }

  void open(RankGroups groups, const StreamShape& shape) {
    stream = must(device->make_stream(shape, groups));
    stream->attach_kv(pool);
  }

  void submit_reduction() {
    stream->begin(batch);
    stream->embed(*table, 0, *values);
    stream->all_reduce(Rows::all, *values);
    stream->submit();
  }

  // The second is captured, and the third replayed.
  void reduce_three_times() {
    for (int32_t step = 0; step < 3; ++step) {
      batch.tokens[2] = step;
      submit_reduction();
      must(stream->finish());
      EXPECT_EQ(stream->download(*values, 3).back(), 16 + 2 * step);
    }
  }
};

void run_ranks(int32_t ranks, Duration deadline, const std::function<void(Rank&)>& body) {
  const std::string id = must(troupe_gpu_backend()->make_group_id());
  std::latch ended(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int32_t number = 0; number < ranks; ++number) {
    threads.emplace_back([&, number] {
      Rank rank({id, number, ranks, deadline});
      EXPECT_NO_THROW(body(rank));
      ended.arrive_and_wait();
    });
  }
}

TEST_F(CudaGroups, EveryCallWorksOutsideAStep) {
  run_ranks(2, 60s, [](Rank& rank) {
    const auto base = static_cast<float>(10 * rank.number);
    std::vector<float> host = {base + 1, base + 2, base + 3, base + 4};
    host.resize(rank.pool.size() / sizeof(float));
    const KvRun everything{0, reinterpret_cast<std::byte*>(host.data()), rank.pool.size()};
    must(write_runs(*rank.stream, {everything}));
    const auto floats = [&](size_t first, size_t count) { return rank.pool.subspan(4 * first, 4 * count); };
    must(rank.group->all_gather(floats(0, 1), floats(4, 2)));
    must(rank.number == 0 ? rank.group->send(1, floats(1, 1)) : rank.group->receive(0, floats(6, 1)));
    must(rank.group->all_reduce({reinterpret_cast<float*>(rank.pool.data()), 3}));
    must(read_runs(*rank.stream, {everything}));
    host.resize(7);
    if (rank.number == 0) {
      EXPECT_THAT(host, ElementsAre(12, 14, 16, 4, 1, 11, 0));
    } else {
      EXPECT_THAT(host, ElementsAre(12, 14, 16, 14, 1, 11, 2));
    }
  });
}

TEST_F(CudaGroups, ReductionsAreReplayedInGraphs) {
  run_ranks(2, 60s, [](Rank& rank) { rank.reduce_three_times(); });
  EXPECT_EQ(emulation::activity().graph_launches, 4);
}

TEST_F(CudaGroups, LogitsAreGatheredInRunsOfRows) {
  constexpr int32_t rows = gpu::gathered_rows + 3;
  constexpr int32_t vocab_size = 2 * columns - 1;
  run_ranks(2, 60s, [&](Rank& rank) {
    const int32_t share_columns = columns - rank.number;
    const auto share_of = [](int32_t number) { return random_values(rows * (columns - number), number); };
    const auto table = must(rank.device->load_linear(matrix_of(rows, share_columns, share_of(rank.number))));
    const auto share = must(rank.device->allocate(Format::f32, rows, share_columns));
    const auto logits = must(rank.device->allocate(Format::f32, rows, vocab_size));
    StreamShape shape = plain_shape(rows, vocab_size);
    shape.stage_ranks = 2;
    rank.open({.stage = rank.group.get()}, shape);
    std::vector<TokenId> tokens(rows);
    std::iota(tokens.begin(), tokens.end(), 0);
    const StepBatch batch = batch_of(tokens);
    rank.stream->begin(batch);
    rank.stream->embed(*table, 0, *share);
    rank.stream->gather_logits(*share, *logits);
    rank.stream->submit();
    must(rank.stream->finish());

    std::vector<float> expected;
    for (int32_t row = 0; row < rows; ++row) {
      for (const int32_t number : {0, 1}) {
        std::copy_n(share_of(number).begin() + row * (columns - number), columns - number,
                    std::back_inserter(expected));
      }
    }
    EXPECT_EQ(rank.stream->download(*logits, rows), expected);
  });
}

TEST_F(CudaGroups, AStageThatWaitsForItsPredecessorStillQueuesAndCopies) {
  std::latch waiting(1);
  run_ranks(2, 60s, [&](Rank& rank) {
    Stream& stream = *rank.stream;
    const std::vector<StepBatch> batches = {batch_of({1, 2, 3}), batch_of({4, 5, 6})};
    if (rank.number == 0) waiting.wait();
    for (const StepBatch& batch : batches) {
      stream.begin(batch);
      if (rank.number == 0) {
        stream.embed(*rank.table, 0, *rank.values);
        stream.send_onward(*rank.values);
      } else {
        stream.receive_from_previous(*rank.values);
      }
      stream.submit();
    }
    if (rank.number == 1) {
      std::vector<std::byte> host(16);
      EXPECT_TRUE(read_runs(stream, {{0, host.data(), host.size()}}));
      waiting.count_down();
    }
    for (size_t step = 0; step < batches.size(); ++step) must(stream.finish());
    EXPECT_EQ(stream.download(*rank.values, 3).back(), 6);
  });
}

TEST_F(CudaGroups, ARankMayLeaveAStepUnfinishedPastTheDeadlineAndCopyMeanwhile) {
  run_ranks(2, short_deadline, [](Rank& rank) {
    rank.submit_reduction();
    std::vector<std::byte> host(16);
    const KvRun run{0, host.data(), host.size()};
    for (const Time end = Clock::now() + short_deadline * 3 / 2; Clock::now() < end;) {
      must(write_runs(*rank.stream, {run}));
      must(read_runs(*rank.stream, {run}));
      std::this_thread::sleep_for(100ms);
    }
    rank.submit_reduction();
    for (int32_t step = 0; step < 2; ++step) must(rank.stream->finish());
    EXPECT_EQ(rank.stream->download(*rank.values, 3).back(), 16 + 2 * 3);
  });
}

TEST_F(CudaGroups, JoiningEndsAtTheDeadline) {
  const auto device = make_gpu();
  const std::string id = must(troupe_gpu_backend()->make_group_id());
  EXPECT_THAT(device->join({id, 0, 2, 20ms}), FailsWith("ncclCommInitRankConfig passed its deadline"));
  EXPECT_THAT(device->join({"short", 0, 2, 20ms}), FailsWith("needs an id"));
}

TEST_F(CudaGroups, ASilentRankIsGivenUpAtTheDeadline) {
  emulation::start({.peers_notice_aborts = false});
  run_ranks(2, short_deadline, [](Rank& rank) {
    rank.reduce_three_times();
    if (rank.number == 1) return;
    rank.submit_reduction();
    rank.submit_reduction();
    for (int32_t step = 0; step < 2; ++step) EXPECT_THAT(rank.stream->finish(), FailsWith("passed its deadline"));
    EXPECT_THAT(rank.group->send(1, rank.pool), FailsWith("passed its deadline"));
  });
}

TEST_F(CudaGroups, ACallOutsideAStepHasTheDeadlineToo) {
  run_ranks(2, short_deadline, [](Rank& rank) {
    if (rank.number == 0) {
      EXPECT_THAT(rank.group->receive(1, rank.pool), FailsWith("passed its deadline"));
    }
  });
}

TEST_F(CudaGroups, AnAsynchronousErrorEndsTheWait) {
  std::latch ready(2);
  run_ranks(2, 1h, [&](Rank& rank) {
    rank.reduce_three_times();
    ready.arrive_and_wait();
    if (rank.number == 1) return;
    rank.submit_reduction();
    emulation::break_network();
    EXPECT_THAT(rank.stream->finish(), FailsWith("NCCL: an exchange between ranks failed"));
  });
}

// Like a launch behind a stuck collective, its reduction returns only once a communicator has been aborted.
class Blocking final : public Collectives {
 public:
  int32_t rank() const override { return 0; }
  int32_t size() const override { return 1; }
  Status all_reduce(std::span<float> /*values*/) override {
    const Time give_up = Clock::now() + 60s;
    while (emulation::activity().live_objects >= objects && Clock::now() < give_up) std::this_thread::sleep_for(1ms);
    return {};
  }
  Status all_gather(std::span<const std::byte> /*in*/, std::span<std::byte> /*out*/) override { return {}; }
  Status send(int32_t /*to*/, std::span<const std::byte> /*bytes*/) override { return {}; }
  Status receive(int32_t /*from*/, std::span<std::byte> /*bytes*/) override { return {}; }

  int64_t objects = 0;
};

TEST_F(CudaGroups, TheDeadlineHoldsWhileTheDevicesThreadIsBlocked) {
  Blocking blocking;
  run_ranks(1, short_deadline, [&](Rank& rank) {
    rank.open({.stage = &blocking}, plain_shape(4));
    blocking.objects = emulation::activity().live_objects;
    rank.submit_reduction();
    EXPECT_THAT(rank.stream->finish(), FailsWith("queuing a step passed its deadline"));
  });
}

}  // namespace
}  // namespace troupe::test
