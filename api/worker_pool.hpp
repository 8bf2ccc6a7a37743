#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace troupe {

// Runs jobs in order of arrival, with a bound on how many wait. Its destructor lets running jobs end and drops the
// rest.
class WorkerPool {
 public:
  WorkerPool(size_t threads, size_t max_waiting);

  // False if too many are waiting.
  [[nodiscard]] bool submit(std::function<void()> job);

 private:
  void work(const std::stop_token& stop);

  size_t max_waiting_;
  std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::deque<std::function<void()>> waiting_;
  std::vector<std::jthread> threads_;  // last, so that they stop before the queue goes
};

}  // namespace troupe
