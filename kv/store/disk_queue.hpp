#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <vector>

#include "base/clock.hpp"

struct io_uring;  // NOLINT(readability-identifier-naming): liburing's name

// The one thread that touches a running store's files. Jobs start in the order given, and a chore ends before the
// next job starts. Their `done` callbacks run, and are destroyed, on the thread that owns the queue.
namespace troupe {

struct DiskAccess {
  bool direct = true;
  bool io_uring = true;
};

class DiskQueue {
 public:
  static constexpr size_t depth = 16;
  // For a read that met the end of the file or does not match its checksum.
  static constexpr std::errc damaged = std::errc::bad_message;

  using Done = std::function<void(std::error_code)>;

  struct Transfer {
    std::filesystem::path file;
    uint64_t offset = 0;
    std::span<std::byte> bytes;
    bool writes = false;
    uint64_t checksum = 0;  // of a read
  };

  // It does without whatever the system refuses. `wake` is called on the queue's thread when poll() has work.
  DiskQueue(DiskAccess wanted, std::function<void()> wake);
  // Jobs that have not started are dropped.
  ~DiskQueue();

  void transfer(Transfer transfer, Done done);
  void chore(std::function<std::error_code()> work, Done done);

  // Runs the callbacks of the jobs that have ended.
  void poll();
  // Blocks until every job has ended.
  void wait();
  bool idle() const { return unreported_ == 0; }

  DiskAccess access() const { return {direct_, ring_ != nullptr}; }
  // Of recent reads, checksums included; of writes until there has been one.
  double bytes_per_second() const;

 private:
  struct Job;
  struct Meter {
    double bytes = 0;
    double seconds = 0;
  };

  void add(std::unique_ptr<Job> job);
  void run();
  std::unique_ptr<Job> next_job();
  void start(std::unique_ptr<Job> job);
  void reap();
  void moved(std::unique_ptr<Job> job, int64_t result);
  void finish(std::unique_ptr<Job> job, std::error_code error);

  std::function<void()> wake_;
  std::atomic<bool> direct_;
  std::unique_ptr<io_uring> ring_;
  size_t unreported_ = 0;  // the owner's

  size_t in_ring_ = 0;  // the thread's, like the next two
  std::deque<std::unique_ptr<Job>> unfinished_;
  Time measured_until_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::unique_ptr<Job>> waiting_;
  std::vector<std::unique_ptr<Job>> ended_;
  Meter reads_;
  Meter writes_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe
