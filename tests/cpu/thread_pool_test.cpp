#include "cpu/thread_pool.hpp"

#include <sched.h>

#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

void expect_each_task_runs_once(cpu::ThreadPool& pool, int32_t jobs) {
  for (int32_t job = 0; job < jobs; ++job) {
    std::vector<int32_t> runs(job % 23);
    pool.run(job % 23, [&](cpu::Task task) { ++runs[task.index]; });
    ASSERT_THAT(runs, testing::Each(1));
  }
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int32_t threads : {1, 2, 5}) expect_each_task_runs_once(*must(cpu::ThreadPool::start(threads, {})), 5000);
}

TEST(ThreadPool, TakesOverTheShareOfAThreadThatIsHeldUp) {
  const auto pool = must(cpu::ThreadPool::start(2, {}));
  std::atomic<int32_t> finished = 0;
  pool->run(10, [&](cpu::Task task) {
    while (task.index == 0 && finished < 9) std::this_thread::yield();
    ++finished;
  });
  EXPECT_EQ(finished, 10);
}

TEST(ThreadPool, PinsItsThreads) {
  // On a thread of its own, because the caller stays pinned.
  std::thread([] {
    const int32_t core = sched_getcpu();
    const auto pool = must(cpu::ThreadPool::start(2, std::vector{core, core}));
    pool->run(100, [&](cpu::Task /*task*/) { EXPECT_EQ(sched_getcpu(), core); });
    expect_each_task_runs_once(*pool, 100);
  }).join();
}

TEST(ThreadPool, GrowsShrinksAndUnpins) {
  std::thread([] {
    const auto allowed_cores = [] {
      cpu_set_t set;
      sched_getaffinity(0, sizeof set, &set);
      return CPU_COUNT(&set);
    };
    const int32_t all_cores = allowed_cores();
    const auto pool = must(cpu::ThreadPool::start(1, std::vector{sched_getcpu()}));
    for (const int32_t threads : {3, 1, 2}) {
      must(pool->resize(threads, {}));
      EXPECT_EQ(pool->threads(), threads);
      pool->run(100, [&](cpu::Task /*task*/) { EXPECT_EQ(allowed_cores(), all_cores); });
      expect_each_task_runs_once(*pool, 100);
    }
  }).join();
}

TEST(ThreadPool, RefusesWhatItCannotStart) {
  EXPECT_THAT(cpu::ThreadPool::start(0, {}), FailsWith("at least one"));
  EXPECT_THAT(cpu::ThreadPool::start(2, std::vector{0}), FailsWith("2 threads"));
  EXPECT_THAT(cpu::ThreadPool::start(2, std::vector{0, 99999}), FailsWith("core 99999"));
}

}  // namespace
}  // namespace troupe::test
