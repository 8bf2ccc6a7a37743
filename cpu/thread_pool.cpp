#include "cpu/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <system_error>

#include "base/clock.hpp"

namespace troupe::cpu {
namespace {

// Longer than the gap between two steps of a busy worker.
constexpr auto spin_time = std::chrono::microseconds(500);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

Status pin(pthread_t thread, int32_t core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);  // ignores a core that is out of range, and the empty set is then refused
  if (pthread_setaffinity_np(thread, sizeof set, &set) != 0) {
    return bad_input("this process may not run on core ", core);
  }
  return {};
}

}  // namespace

template <class Ready>
void ThreadPool::Signal::wait(bool spin, const Ready& ready) {
  if (ready()) return;
  if (spin) {
    const Time deadline = Clock::now() + spin_time;
    do {
      for (int32_t i = 0; i < 64; ++i) {
        if (ready()) return;
        relax();
      }
    } while (Clock::now() < deadline);
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, ready);
  --sleepers_;
}

void ThreadPool::Signal::wake() {
  if (sleepers_ == 0) return;
  // A sleeper holds the mutex from its last look at the atomic until it sleeps.
  {
    const std::lock_guard lock(mutex_);
  }
  changed_.notify_all();
}

Result<std::unique_ptr<ThreadPool>> ThreadPool::start(int32_t threads, std::span<const int32_t> cores) {
  std::unique_ptr<ThreadPool> pool(new ThreadPool());
  TROUPE_TRY(pool->resize(threads, cores));
  return pool;
}

ThreadPool::ThreadPool() {
  sched_getaffinity(0, sizeof unpinned_, &unpinned_);
}

Status ThreadPool::resize(int32_t threads, std::span<const int32_t> cores) {
  if (threads < 1) return bad_input("a CPU device needs at least one thread");
  if (!cores.empty() && std::ssize(cores) != threads) {
    return bad_input(threads, " threads cannot be pinned to ", cores.size(), " cores");
  }
  stop_helpers();
  // New threads inherit this one's cores.
  sched_setaffinity(0, sizeof unpinned_, &unpinned_);
  shares_ = std::vector<Share>(threads);
  spin_ = !cores.empty();
  for (int32_t thread = 1; thread < threads; ++thread) {
    try {
      helpers_.emplace_back(&ThreadPool::serve, this, thread);
    } catch (const std::system_error& error) {
      return unavailable("cannot start ", threads, " threads: ", error.what());
    }
    if (!cores.empty()) TROUPE_TRY(pin(helpers_.back().native_handle(), cores[thread]));
  }
  if (!cores.empty()) TROUPE_TRY(pin(pthread_self(), cores[0]));
  return {};
}

ThreadPool::~ThreadPool() {
  stop_helpers();
}

void ThreadPool::stop_helpers() {
  stopping_ = true;
  job_posted_.wake();
  for (std::thread& helper : helpers_) helper.join();
  helpers_.clear();
  stopping_ = false;
}

void ThreadPool::run_shared(int32_t count, const void* body, Call call) {
  body_ = body;
  call_ = call;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int32_t thread = 0; thread < threads(); ++thread) {
    shares_[thread].unclaimed.store({first_task(count, thread), first_task(count, thread + 1)},
                                    std::memory_order_release);
  }
  ++jobs_;
  job_posted_.wake();
  take_tasks(0);
  job_finished_.wait(spin_, [&] { return unfinished_ == 0; });
}

void ThreadPool::take_tasks(int32_t thread) {
  int32_t finished = 0;
  for (int32_t offset = 0; offset < threads(); ++offset) {
    const bool own = offset == 0;
    std::atomic<Range>& unclaimed = shares_[(thread + offset) % threads()].unclaimed;
    for (Range range = unclaimed; range.begin < range.end;) {
      const Range rest = own ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
      if (!unclaimed.compare_exchange_weak(range, rest)) continue;
      call_(body_, {own ? range.begin : rest.end, thread, own && rest.begin < rest.end});
      ++finished;
      range = unclaimed;
    }
  }
  if (finished > 0 && (unfinished_ -= finished) == 0) job_finished_.wake();
}

void ThreadPool::serve(int32_t thread) {
  for (uint64_t seen = 0;;) {
    job_posted_.wait(spin_, [&] { return jobs_ != seen || stopping_; });
    if (stopping_) return;
    seen = jobs_;
    take_tasks(thread);
  }
}

}  // namespace troupe::cpu
