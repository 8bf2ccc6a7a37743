#pragma once

// Each thread starts on its own run of a job's tasks, then takes from the far end of the others'. A job ends when its
// tasks have, so it never waits for a thread that is asleep or preempted unless that thread is inside a task.

#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/error.hpp"

namespace troupe::cpu {

struct Task {
  int32_t index = 0;
  int32_t thread = 0;
  bool has_next = false;  // this thread will probably take index + 1 next
};

class ThreadPool {
 public:
  // The calling thread is thread 0. With `cores`, one a thread, threads are pinned and spin briefly before they sleep.
  static Result<std::unique_ptr<ThreadPool>> start(int32_t threads, std::span<const int32_t> cores);

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Between jobs, on thread 0. After an error the pool still works, with the threads that did start.
  Status resize(int32_t threads, std::span<const int32_t> cores);

  int32_t threads() const { return static_cast<int32_t>(shares_.size()); }

  // Where a thread's own run of a job's tasks begins.
  int32_t first_task(int32_t count, int64_t thread) const {
    return static_cast<int32_t>((count * thread + threads() - 1) / threads());
  }

  // Returns once body(Task) has run for every index below `count`.
  template <class Body>
  void run(int32_t count, const Body& body) {
    if (count > 1 && threads() > 1) {
      run_shared(count, &body, [](const void* erased, Task task) { (*static_cast<const Body*>(erased))(task); });
      return;
    }
    for (int32_t index = 0; index < count; ++index) body(Task{index, 0, index + 1 < count});
  }

  // Calls body(index) for every index below `count`, `grain` of them to a task.
  template <class Body>
  void for_each(int32_t count, int32_t grain, const Body& body) {
    run((count + grain - 1) / grain, [&](Task task) {
      const int32_t first = task.index * grain;
      for (int32_t index = first; index < first + grain && index < count; ++index) body(index);
    });
  }

 private:
  using Call = void (*)(const void*, Task);

  struct alignas(8) Range {
    int32_t begin = 0;
    int32_t end = 0;
  };
  struct alignas(64) Share {
    std::atomic<Range> unclaimed;
  };

  // Where threads wait for a change to an atomic.
  class Signal {
   public:
    template <class Ready>
    void wait(bool spin, const Ready& ready);
    void wake();

   private:
    std::atomic<int32_t> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  ThreadPool();

  void stop_helpers();
  void run_shared(int32_t count, const void* body, Call call);
  void take_tasks(int32_t thread);
  void serve(int32_t thread);

  std::vector<Share> shares_;
  bool spin_ = false;
  cpu_set_t unpinned_{};  // where thread 0 could run at first
  std::vector<std::thread> helpers_;
  Signal job_posted_;
  Signal job_finished_;

  // A thread reads these two only while it holds a task, when they cannot change.
  alignas(64) const void* body_ = nullptr;
  Call call_ = nullptr;
  std::atomic<uint64_t> jobs_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int32_t> unfinished_ = 0;
};

}  // namespace troupe::cpu
