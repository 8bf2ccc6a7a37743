#include "model/files/file_io.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <system_error>

#include "base/ids.hpp"
#include "base/units.hpp"

namespace troupe {

namespace fs = std::filesystem;

Error file_error(std::string_view verb, const fs::path& path) {
  const int number = errno;
  const ErrorKind kind = number == ENOENT ? ErrorKind::not_found : ErrorKind::unavailable;
  return {kind, concat("cannot ", verb, " ", path.string(), ": ", std::generic_category().message(number))};
}

Result<OpenFile> OpenFile::for_reading(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return file_error("read", path);
  OpenFile file(path, descriptor);
  if (!is_file(path)) return bad_input(path.string(), " is not a regular file");
  return file;
}

Result<OpenFile> OpenFile::for_writing(const fs::path& path) {
  TROUPE_TRY(make_folders(path.parent_path()));
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return file_error("write", path);
  return OpenFile(path, descriptor);
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

uint64_t OpenFile::size() const {
  struct stat status = {};
  return ::fstat(descriptor_, &status) == 0 ? status.st_size : 0;
}

Result<std::string> OpenFile::read_at(uint64_t offset, size_t bytes) const {
  std::string buffer(bytes, '\0');
  size_t filled = 0;
  while (filled < bytes) {
    const ssize_t count = ::pread(descriptor_, &buffer[filled], bytes - filled, static_cast<off_t>(offset + filled));
    if (count < 0) return file_error("read", path_);
    if (count == 0) break;
    filled += count;
  }
  buffer.resize(filled);
  return buffer;
}

Status OpenFile::write_at(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0) return file_error("write", path_);
    bytes.remove_prefix(count);
    offset += count;
  }
  return {};
}

Status OpenFile::publish_as(const fs::path& path) const {
  if (::fsync(descriptor_) != 0 || ::rename(path_.c_str(), path.c_str()) != 0) return file_error("write", path);
  return {};
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

Result<std::string> read_small_file(const fs::path& path) {
  constexpr uint64_t limit = 64 * MiB;
  const OpenFile file = TROUPE_TRY(OpenFile::for_reading(path));
  if (file.size() > limit) return bad_input(path.string(), " is over the limit of ", format_size(limit));
  return file.read_at(0, file.size());
}

Status replace_file(const fs::path& path, std::string_view bytes) {
  const fs::path draft = concat(path.string(), ".", random_hex(4), ".incomplete");
  const OpenFile file = TROUPE_TRY(OpenFile::for_writing(draft));
  Status status = file.write_at(0, bytes);
  if (status) status = file.publish_as(path);
  if (!status) remove_if_present(draft);
  return status;
}

void remove_if_present(const fs::path& path) {
  ::unlink(path.c_str());
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) paths.insert(*entry);
  return {paths.begin(), paths.end()};
}

Status make_folders(const fs::path& folder) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) return unavailable("cannot make the folder ", folder.string(), ": ", error.message());
  return {};
}

Status require_free_space(const fs::path& folder, uint64_t bytes) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Some network file systems report no capacity at all. There, only a write can tell.
  if (error || space.capacity == 0 || space.available >= bytes) return {};
  return unavailable("not enough disk space in ", folder.string(), ": ", format_size(bytes), " needed, ",
                     format_size(space.available), " free");
}

}  // namespace troupe
