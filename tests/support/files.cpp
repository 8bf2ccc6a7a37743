#include "tests/support/files.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/assert.hpp"

namespace troupe::test {

std::filesystem::path fixture(std::string_view relative_path) {
  return std::filesystem::path(TROUPE_TESTS_FOLDER) / relative_path;
}

std::optional<std::filesystem::path> public_data(std::string_view relative_path) {
  const char* root = std::getenv("TROUPE_TEST_DATA");
  if (root == nullptr || *root == '\0') return std::nullopt;
  return std::filesystem::path(root) / relative_path;
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  TROUPE_ASSERT(file.is_open());
  return (std::ostringstream() << file.rdbuf()).str();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "troupe-test-XXXXXX";
  TROUPE_ASSERT(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace troupe::test
