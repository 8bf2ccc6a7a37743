#include "kv/store/disk_queue.hpp"

#include <liburing.h>

#include "base/units.hpp"
#include "kv/block_checksum.hpp"
#include "kv/store/descriptor.hpp"

namespace troupe {
namespace {

constexpr double bytes_to_average = 256 * MiB;

// A sandbox may let a ring be made and then refuse its use.
bool works(io_uring* ring) {
  io_uring_prep_nop(io_uring_get_sqe(ring));
  if (io_uring_submit(ring) != 1) return false;
  io_uring_cqe* completion = nullptr;
  if (io_uring_wait_cqe(ring, &completion) != 0) return false;
  io_uring_cqe_seen(ring, completion);
  return true;
}

std::unique_ptr<io_uring> open_ring() {
  auto ring = std::make_unique<io_uring>();
  if (io_uring_queue_init(DiskQueue::depth, ring.get(), 0) != 0) return nullptr;
  // This feature came in the same kernel as plain reads and writes.
  if ((ring->features & IORING_FEAT_RW_CUR_POS) != 0 && works(ring.get())) return ring;
  io_uring_queue_exit(ring.get());
  return nullptr;
}

}  // namespace

struct DiskQueue::Job {
  Done done;
  std::function<std::error_code()> chore;
  Transfer transfer;

  Descriptor file;
  bool direct = false;
  uint64_t moved_bytes = 0;
  Time started;
  std::error_code error;
};

DiskQueue::DiskQueue(DiskAccess wanted, std::function<void()> wake)
    : wake_(std::move(wake)),
      direct_(wanted.direct),
      ring_(wanted.io_uring ? open_ring() : nullptr),
      thread_([this] { run(); }) {}

DiskQueue::~DiskQueue() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
  if (ring_) io_uring_queue_exit(ring_.get());
}

void DiskQueue::transfer(Transfer transfer, Done done) {
  add(std::make_unique<Job>(Job{.done = std::move(done), .transfer = std::move(transfer)}));
}

void DiskQueue::chore(std::function<std::error_code()> work, Done done) {
  add(std::make_unique<Job>(Job{std::move(done), std::move(work)}));
}

void DiskQueue::add(std::unique_ptr<Job> job) {
  ++unreported_;
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(job));
  }
  changed_.notify_all();
}

void DiskQueue::poll() {
  std::unique_lock lock(mutex_);
  const auto ended = std::exchange(ended_, {});
  lock.unlock();
  unreported_ -= ended.size();
  for (const auto& job : ended) job->done(job->error);
}

void DiskQueue::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ended_.size() == unreported_; });
}

double DiskQueue::bytes_per_second() const {
  const std::scoped_lock lock(mutex_);
  const Meter& meter = reads_.seconds > 0 ? reads_ : writes_;
  return meter.seconds > 0 ? meter.bytes / meter.seconds : 0;
}

void DiskQueue::run() {
  while (true) {
    if (auto job = next_job()) {
      start(std::move(job));
    } else if (in_ring_ > 0) {
      reap();
    } else {
      return;
    }
  }
}

// Waits for one only if there is nothing else to wait for.
std::unique_ptr<DiskQueue::Job> DiskQueue::next_job() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || in_ring_ > 0 || !unfinished_.empty() || !waiting_.empty(); });
  auto& jobs = unfinished_.empty() ? waiting_ : unfinished_;
  if (jobs.empty() || in_ring_ == depth || (stopping_ && unfinished_.empty())) return nullptr;
  auto job = std::move(jobs.front());
  jobs.pop_front();
  return job;
}

void DiskQueue::start(std::unique_ptr<Job> job) {
  if (job->chore) {
    const std::error_code error = job->chore();
    return finish(std::move(job), error);
  }
  const Transfer& transfer = job->transfer;
  if (job->moved_bytes == 0) job->started = Clock::now();
  // The rest of a short transfer may not be aligned.
  job->direct = direct_ && job->moved_bytes == 0;
  // Opened for each transfer: that costs microseconds, needs few descriptors, and notices a deleted file.
  job->file = Descriptor(transfer.file, O_RDWR | (job->direct ? O_DIRECT : 0));
  const int file = job->file.number();
  const auto bytes = transfer.bytes.subspan(job->moved_bytes);
  const auto offset = static_cast<off_t>(transfer.offset + job->moved_bytes);
  if (file < 0) {
    const int code = job->file.error().value();
    moved(std::move(job), -code);
  } else if (!ring_) {
    const ssize_t count = transfer.writes ? pwrite(file, bytes.data(), bytes.size(), offset)
                                          : pread(file, bytes.data(), bytes.size(), offset);
    moved(std::move(job), count < 0 ? -errno : count);
  } else {
    io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
    io_uring_prep_rw(transfer.writes ? IORING_OP_WRITE : IORING_OP_READ, entry, file, bytes.data(), bytes.size(),
                     offset);
    io_uring_sqe_set_data(entry, job.release());
    ++in_ring_;
    io_uring_submit(ring_.get());
  }
}

void DiskQueue::reap() {
  io_uring_cqe* completion = nullptr;
  // This also submits what an earlier call could not.
  if (io_uring_peek_cqe(ring_.get(), &completion) != 0) return void(io_uring_submit_and_wait(ring_.get(), 1));
  std::unique_ptr<Job> job(static_cast<Job*>(io_uring_cqe_get_data(completion)));
  const int result = completion->res;
  io_uring_cqe_seen(ring_.get(), completion);
  --in_ring_;
  moved(std::move(job), result);
}

// `result` is a count of bytes, or an error's code negated.
void DiskQueue::moved(std::unique_ptr<Job> job, int64_t result) {
  job->file = {};
  const Transfer& transfer = job->transfer;
  if (job->direct && (result == -EINVAL || result == -EFAULT)) {
    direct_ = false;
  } else if (result == 0) {
    return finish(std::move(job), std::make_error_code(damaged));
  } else if (result < 0 && result != -EINTR) {
    return finish(std::move(job), {static_cast<int>(-result), std::generic_category()});
  }
  job->moved_bytes += std::max<int64_t>(result, 0);
  if (job->moved_bytes < transfer.bytes.size()) return unfinished_.push_back(std::move(job));
  const bool intact = transfer.writes || block_checksum(transfer.bytes) == transfer.checksum;
  finish(std::move(job), intact ? std::error_code() : std::make_error_code(damaged));
}

void DiskQueue::finish(std::unique_ptr<Job> job, std::error_code error) {
  job->error = error;
  std::unique_lock lock(mutex_);
  if (!job->chore && !error) {
    // Transfers overlap, so each is charged only the time since the one before it ended.
    const Time now = Clock::now();
    const double seconds = to_seconds(now - std::max(job->started, std::exchange(measured_until_, now)));
    const auto bytes = static_cast<double>(job->moved_bytes);
    const double kept = bytes_to_average / (bytes_to_average + bytes);
    Meter& meter = job->transfer.writes ? writes_ : reads_;
    meter = {meter.bytes * kept + bytes, meter.seconds * kept + seconds};
  }
  ended_.push_back(std::move(job));
  const bool is_first = ended_.size() == 1;
  lock.unlock();
  changed_.notify_all();
  if (is_first && wake_) wake_();
}

}  // namespace troupe
