#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace troupe::test {

// A file or folder under tests/.
std::filesystem::path fixture(std::string_view relative_path);

// A file or folder under TROUPE_TEST_DATA. A test that gets nothing reports a skip.
std::optional<std::filesystem::path> public_data(std::string_view relative_path);

std::string read_file(const std::filesystem::path& path);
// Makes the parent folders too.
void write_file(const std::filesystem::path& path, std::string_view bytes);

class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace troupe::test
