#include "kv/store/store_folder.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <vector>

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* segment_suffix = ".segment";
constexpr uint32_t highest_number = 1 << 30;

// The entries whose names are a number and `suffix`. An unreadable folder has none.
std::map<uint32_t, fs::path> numbered_entries(const fs::path& folder, const std::string& suffix) {
  std::map<uint32_t, fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename();
    uint32_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (number <= highest_number && name == std::to_string(number) + suffix) entries[number] = entry->path();
  }
  return entries;
}

std::error_code make_private_folders(const fs::path& folder) {
  fs::path part;
  for (const fs::path& name : folder) {
    part /= name;
    if (mkdir(part.c_str(), 0700) != 0 && errno != EEXIST) return last_system_error();
  }
  return {};
}

}  // namespace

Result<StoreFolder> StoreFolder::take(const fs::path& root) {
  std::vector<std::pair<uint64_t, fs::path>> existing;
  for (const auto& [number, path] : numbered_entries(root, "")) {
    existing.emplace_back(StoreFolder(path).allocated_bytes(), path);
  }
  std::ranges::stable_sort(existing, std::greater(), [](const auto& folder) { return folder.first; });
  for (const auto& [bytes, path] : existing) {
    StoreFolder folder(path);
    if (!folder.lock()) return folder;
  }
  // Another store may be making the same folder at this moment.
  for (uint32_t number = 0;; ++number) {
    StoreFolder folder(root / std::to_string(number));
    const std::error_code error = folder.restore();
    if (!error) return folder;
    if (error != std::errc::operation_would_block) {
      return unavailable("cannot use ", folder.path().string(), ": ", error.message());
    }
  }
}

fs::path StoreFolder::segment_file(uint32_t number) const {
  return path_ / (std::to_string(number) + segment_suffix);
}

std::map<uint32_t, fs::path> StoreFolder::segment_files() const {
  return numbered_entries(path_, segment_suffix);
}

uint64_t StoreFolder::allocated_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [number, file] : segment_files()) {
    struct stat status{};
    if (stat(file.c_str(), &status) == 0) bytes += status.st_blocks * S_BLKSIZE;
  }
  return bytes;
}

std::error_code StoreFolder::lock() {
  Descriptor folder(path_, O_RDONLY | O_DIRECTORY);
  if (!folder) return folder.error();
  if (flock(folder.number(), LOCK_EX | LOCK_NB) != 0) return last_system_error();
  lock_ = std::move(folder);
  return {};
}

std::error_code StoreFolder::restore() {
  struct stat locked{};
  struct stat named{};
  if (lock_ && fstat(lock_.number(), &locked) == 0 && stat(path_.c_str(), &named) == 0 &&
      locked.st_ino == named.st_ino && locked.st_dev == named.st_dev) {
    return {};
  }
  const std::error_code error = make_private_folders(path_);
  return error ? error : lock();
}

std::error_code StoreFolder::remove() {
  std::error_code error;
  for (const auto& [number, file] : segment_files()) {
    if (fs::remove(file, error); error) return error;
  }
  // It stays if it is a mount point or a link, or holds someone else's files.
  rmdir(path_.c_str());
  return {};
}

std::vector<StoreFolder> StoreFolder::unused_neighbours() const {
  std::vector<StoreFolder> neighbours;
  for (const auto& [number, path] : numbered_entries(path_.parent_path(), "")) {
    StoreFolder neighbour(path);
    if (!neighbour.lock()) neighbours.push_back(std::move(neighbour));
  }
  return neighbours;
}

}  // namespace troupe
