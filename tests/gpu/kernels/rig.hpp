#pragma once

// Launches kernels directly, on allocations of exactly the promised sizes, so that any overrun is caught.

#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "device/bf16.hpp"
#include "gpu/kernels/launch_context.hpp"
#include "gpu/kernels/packed_weights.hpp"
#include "gpu/kernels/scratch_layout.hpp"
#include "tests/gpu/layer/rig.hpp"

namespace troupe::gpu {

using Vector = std::vector<double>;

inline constexpr int32_t multiprocessors = 132;
inline constexpr uint16_t bf16_nan = 0xffff;

inline double dot(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

inline double relative_error(const Vector& actual, const Vector& expected) {
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) squares += std::pow(actual[i] - expected[i], 2);
  return std::sqrt(squares / std::max(dot(expected, expected), 1e-60));
}

inline double silu(double value) {
  return value / (1 + std::exp(-value));
}

template <typename Number>
Vector row_of(const std::vector<Number>& numbers, size_t first, size_t count) {
  Vector row(count);
  for (size_t i = 0; i < count; ++i) {
    row[i] = std::is_same_v<Number, uint16_t> ? widen_bf16(numbers[first + i]) : numbers[first + i];
  }
  return row;
}

// Random codes and scales, and the weights that they stand for.
class RandomMatrix {
 public:
  RandomMatrix(const MatrixShape& shape, std::mt19937& random)
      : shape_(shape), codes_(shape.outputs * shape.row_bytes()), rows_(shape.outputs, Vector(shape.inputs)) {
    const WeightType type = shape.format.type;
    const double typical_code = type == WeightType::int4 ? 4 : 80;
    std::uniform_real_distribution<float> size(0.5, 1.5);
    for (int32_t i = 0; i < shape.outputs * shape.row_scales(); ++i) {
      const auto scale = static_cast<float>(size(random) / typical_code / std::sqrt(shape.inputs));
      scales_.push_back(type == WeightType::int4 ? widen_bf16(narrow_to_bf16(scale)) : scale);
    }
    for (int32_t row = 0; row < shape.outputs; ++row) {
      for (int32_t input = 0; input < shape.inputs; ++input) {
        rows_[row][input] = draw_code(&codes_[row * shape.row_bytes()], input, random) * scale(row, input);
      }
    }
  }

  Matrix matrix() const {
    Matrix matrix;
    matrix.shape = shape_;
    matrix.read = [this](int32_t first, int32_t count, std::byte* codes, float* scales) {
      std::memcpy(codes, &codes_[first * shape_.row_bytes()], count * shape_.row_bytes());
      std::copy_n(scales_.begin() + (first * shape_.row_scales()), count * shape_.row_scales(), scales);
    };
    return matrix;
  }

  const Vector& row(int32_t output) const { return rows_[output]; }

  Vector times(const Vector& in) const {
    Vector out;
    out.reserve(rows_.size());
    for (const Vector& row : rows_) out.push_back(dot(row, in));
    return out;
  }

 private:
  double scale(int32_t row, int32_t input) const {
    if (scales_.empty()) return 1;
    return scales_[(row * shape_.row_scales()) + (shape_.format.group == 0 ? 0 : input / shape_.format.group)];
  }

  double draw_code(uint8_t* row, int32_t input, std::mt19937& random) const {
    const auto byte = static_cast<uint8_t>(random());
    switch (shape_.format.type) {
      case WeightType::bf16: {
        const uint16_t bits = narrow_to_bf16(static_cast<float>((byte - 127.5) / 74 / std::sqrt(shape_.inputs)));
        std::memcpy(row + (2 * input), &bits, sizeof(bits));
        return widen_bf16(bits);
      }
      case WeightType::int8:
        return static_cast<int8_t>(row[input] = byte);
      case WeightType::int4:
        row[input / 2] |= (byte % 16) << (input % 2 * 4);
        return (byte % 16) - 8;
      case WeightType::fp8:
        break;
    }
    const int code = row[input] = byte % 128 == 127 ? 0 : byte;  // those two are NaN
    const int exponent = code / 8 % 16;
    return (code < 128 ? 1 : -1) * std::ldexp((exponent > 0 ? 8 : 0) + (code % 8), std::max(exponent, 1) - 10);
  }

  MatrixShape shape_;
  std::vector<uint8_t> codes_;
  std::vector<float> scales_;
  std::vector<Vector> rows_;
};

class KernelRig : public emulation::Emulation {
 protected:
  // The scratch starts as NaN.
  LaunchContext make_context(size_t scratch_bytes) {
    return {.stream = stream,
            .multiprocessors = multiprocessors,
            .scratch = scratch_bytes == 0 ? nullptr : upload(std::vector(scratch_bytes, std::byte{0xff}))};
  }

  std::vector<float> random_floats(size_t count) {
    std::normal_distribution<float> normal;
    std::vector<float> values(count);
    for (float& value : values) value = normal(random);
    return values;
  }

  // With NaN between the rows.
  std::vector<uint16_t> random_operand(int32_t rows, int32_t columns) {
    const int32_t stride = operand_stride(columns);
    std::vector<uint16_t> operand;
    for (const float value : random_floats(rows * stride)) {
      operand.push_back(std::ssize(operand) % stride < columns ? narrow_to_bf16(value) : bf16_nan);
    }
    return operand;
  }

  std::mt19937 random{1};
};

inline constexpr auto case_name = [](const auto& info) { return std::string(info.param.name); };

}  // namespace troupe::gpu
