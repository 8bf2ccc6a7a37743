#include "cpu/arena.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/units.hpp"

namespace troupe::cpu {

Result<std::shared_ptr<std::byte>> Arena::allocate_bytes(size_t bytes) {
  constexpr size_t cache_line = 64;
  constexpr size_t huge_page = 2 * MiB;
  constexpr size_t least_mapping = 64 * MiB;

  bytes = divide_up(bytes, cache_line) * cache_line;
  if (bytes > bytes_left_) {
    const size_t usable = std::max(least_mapping, divide_up(bytes, huge_page) * huge_page);
    const size_t mapped = usable + huge_page;
    void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return unavailable("out of memory: cannot allocate ", divide_up(bytes, MiB), " MiB");
    madvise(start, mapped, MADV_HUGEPAGE);  // only a hint
    mapping_.reset(static_cast<std::byte*>(start), [mapped](std::byte* mapping) { munmap(mapping, mapped); });
    size_t space = mapped;
    next_ = static_cast<std::byte*>(std::align(huge_page, usable, start, space));
    bytes_left_ = usable;
  }
  std::shared_ptr<std::byte> memory(mapping_, next_);
  next_ += bytes;
  bytes_left_ -= bytes;
  return memory;
}

}  // namespace troupe::cpu
