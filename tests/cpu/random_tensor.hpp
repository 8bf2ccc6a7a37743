#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "cpu/bf16.hpp"
#include "cpu/cpu_device.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {

// Its values are exact in bf16, so a reference sees the very weights that a device does.
struct RandomTensor {
  std::vector<int64_t> shape;
  std::vector<float> values;

  RandomTensor(std::vector<int64_t> dimensions, std::mt19937& random, float spread = 1, float centre = 0)
      : shape(std::move(dimensions)), values(shape.size() == 1 ? shape[0] : shape[0] * shape[1]) {
    std::uniform_real_distribution<float> uniform(centre - spread, centre + spread);
    for (float& value : values) value = cpu::from_bf16(cpu::to_bf16(uniform(random)));
  }

  HostTensor host() const { return {reinterpret_cast<const std::byte*>(values.data()), DType::f32, shape}; }
  const float* row(int64_t index) const { return &values[index * shape[1]]; }
};

// Every bf16 and f32 in it is NaN.
inline std::vector<std::byte> poisoned_pool(size_t bytes) {
  std::vector<std::byte> pool(bytes);
  std::memset(pool.data(), 0xff, bytes);
  return pool;
}

class OnEachInstructionSet : public testing::TestWithParam<InstructionSet> {
 protected:
  static std::unique_ptr<Device> make_device(int32_t threads) {
    return must(make_cpu_device({.threads = threads, .instruction_set = GetParam()}));
  }
};

}  // namespace troupe::test

#define TROUPE_ON_EACH_INSTRUCTION_SET(suite)                                           \
  INSTANTIATE_TEST_SUITE_P(Cpu, suite, testing::ValuesIn(supported_instruction_sets()), \
                           [](const auto& test) { return std::string(to_string(test.param)); })
