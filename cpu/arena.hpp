#pragma once

// Small tensors share large mappings, so that they too lie in huge pages. A mapping ends with its last tensor.

#include <cstddef>
#include <memory>

#include "base/error.hpp"

namespace troupe::cpu {

class Arena {
 public:
  // Zeroed and aligned to a cache line. Pages take up memory only once they are touched.
  template <class T>
  Result<std::shared_ptr<T>> allocate(size_t count) {
    return std::reinterpret_pointer_cast<T>(TROUPE_TRY(allocate_bytes(count * sizeof(T))));
  }

 private:
  Result<std::shared_ptr<std::byte>> allocate_bytes(size_t bytes);

  std::shared_ptr<std::byte> mapping_;
  std::byte* next_ = nullptr;
  size_t bytes_left_ = 0;
};

}  // namespace troupe::cpu
