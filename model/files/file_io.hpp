// File operations whose errors name the file and the system's reason.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace troupe {

// "cannot VERB PATH: " and the text of `errno`.
Error file_error(std::string_view verb, const std::filesystem::path& path);

class OpenFile {
 public:
  // Regular files only, so that a pipe or folder under a model file's name cannot hang a read.
  static Result<OpenFile> for_reading(const std::filesystem::path& path);
  // Makes the file and its folders if need be, and keeps what it holds.
  static Result<OpenFile> for_writing(const std::filesystem::path& path);

  OpenFile(OpenFile&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  OpenFile& operator=(OpenFile&&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  uint64_t size() const;
  // Shorter than `bytes` only at the end of the file.
  Result<std::string> read_at(uint64_t offset, size_t bytes) const;
  Status write_at(uint64_t offset, std::string_view bytes) const;
  // Flushes to the disk first, so that no crash leaves a partial file under the new name.
  Status publish_as(const std::filesystem::path& path) const;

 private:
  OpenFile(std::filesystem::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
};

// Follows links, so a broken one is not a file.
bool is_file(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);

Result<std::string> read_small_file(const std::filesystem::path& path);
// Readers see the old contents or the new, never a mixture.
Status replace_file(const std::filesystem::path& path, std::string_view bytes);
void remove_if_present(const std::filesystem::path& path);

// Sorted. An unreadable folder is empty.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);
Status make_folders(const std::filesystem::path& folder);
Status require_free_space(const std::filesystem::path& folder, uint64_t bytes);

}  // namespace troupe
