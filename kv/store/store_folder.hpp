#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "base/error.hpp"
#include "kv/store/descriptor.hpp"

// One store's numbered folder under a root that the stores of a machine share. It is locked while this object lives,
// so a store that restarts finds its blocks whatever its id has become.
namespace troupe {

class StoreFolder {
 public:
  // The unlocked folder with the most data, else a new one.
  static Result<StoreFolder> take(const std::filesystem::path& root);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path segment_file(uint32_t number) const;
  std::map<uint32_t, std::filesystem::path> segment_files() const;

  // Makes and locks the folder again if it was deleted.
  std::error_code restore();
  std::error_code remove();
  // The folders beside this one that no store has, locked.
  std::vector<StoreFolder> unused_neighbours() const;

 private:
  explicit StoreFolder(std::filesystem::path path) : path_(std::move(path)) {}

  std::error_code lock();
  uint64_t allocated_bytes() const;

  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace troupe
