#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/error.hpp"

namespace troupe {

// Exchanges between the ranks of one group, in the memory of the device that they were made for, and in order with its
// stream's work. All ranks make the same calls in the same order. An error is final: the group has failed.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual int32_t rank() const = 0;
  virtual int32_t size() const = 0;

  // Every rank ends with the same bits.
  virtual Status all_reduce(std::span<float> values) = 0;
  // `out` is every rank's `in`, in order of rank.
  virtual Status all_gather(std::span<const std::byte> in, std::span<std::byte> out) = 0;
  virtual Status send(int32_t to, std::span<const std::byte> bytes) = 0;
  virtual Status receive(int32_t from, std::span<std::byte> bytes) = 0;
};

// A rank's two groups. Each is null where the rank would be alone in it.
struct RankGroups {
  Collectives* stage = nullptr;     // the tensor-parallel ranks that hold the same layers
  Collectives* pipeline = nullptr;  // one rank of every stage, first stage first
};

}  // namespace troupe
