// The safetensors format: an 8-byte length, a JSON header, then the tensors' bytes with no gap or overlap.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "device/host_tensor.hpp"
#include "model/config.hpp"

namespace troupe {

inline constexpr const char* single_weights_file = "model.safetensors";
inline constexpr const char* shard_index_file = "model.safetensors.index.json";

struct StoredTensor {
  std::string dtype;  // as the file spells it
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

// One mapped file whose header has been checked against its size.
class SafetensorsFile {
 public:
  static Result<SafetensorsFile> open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  // `name` is one of `tensors()`. A number type that Troupe cannot compute with is an error.
  Result<HostTensor> host_tensor(const std::string& name) const;
  // Drops the tensor's pages from this process, if it is from this file. It stays readable.
  void release(const HostTensor& tensor) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<std::byte> mapping_;
  size_t size_ = 0;
  std::map<std::string, StoredTensor> tensors_;
};

// Saturates, so that an absurd shape matches no file.
uint64_t tensor_bytes(std::span<const int64_t> shape, DType dtype);
// "[576, 1536]"
std::string shape_text(std::span<const int64_t> shape);

// For each tensor, the name of its shard. No name can lead out of the index's folder.
Result<std::map<std::string, std::string>> read_shard_index(const std::filesystem::path& path);

// The bytes that come before the data of `tensors`, stored in this order.
std::string safetensors_header(std::span<const TensorSpec> tensors, DType dtype);

}  // namespace troupe
