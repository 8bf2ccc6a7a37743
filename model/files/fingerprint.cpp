#include "model/files/fingerprint.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include "kv/block_key.hpp"
#include "model/files/checksum.hpp"
#include "model/files/file_io.hpp"
#include "model/files/hub_settings.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Follows one link at a time, because a blob may itself link to a store whose names are other sums.
std::optional<std::string> sum_from_hub_cache(fs::path path) {
  constexpr int max_links = 40;
  for (int link = 0; link < max_links; ++link) {
    std::error_code error;
    const fs::path folder = fs::canonical(path.parent_path(), error);
    std::string name = path.filename().string();
    const bool in_cache =
        folder.filename() == "blobs" && folder.parent_path().filename().string().starts_with("models--");
    if (in_cache && is_sum(name, SumKind::sha256)) return name;
    path = path.parent_path() / fs::read_symlink(path, error);
    if (error) break;
  }
  return std::nullopt;
}

struct FileIdentity {
  std::string place;  // device and inode
  uint64_t size = 0;
  std::chrono::nanoseconds changed_at{};

  bool operator==(const FileIdentity&) const = default;
};

Result<FileIdentity> identify(const OpenFile& file, const fs::path& path) {
  struct stat status = {};
  if (::fstat(file.descriptor(), &status) != 0) return file_error("examine", path);
  return FileIdentity{concat(status.st_dev, "-", status.st_ino), static_cast<uint64_t>(status.st_size),
                      std::chrono::seconds(status.st_ctim.tv_sec) + std::chrono::nanoseconds(status.st_ctim.tv_nsec)};
}

// File times move in ticks, and a second write within one tick would leave the identity as it is.
bool has_settled(const FileIdentity& identity) {
  const std::chrono::milliseconds tick = identity.changed_at % 1s == 0s ? 2s : 20ms;
  return std::chrono::system_clock::now().time_since_epoch() > identity.changed_at + tick;
}

fs::path record_path(const FileIdentity& identity) {
  return user_cache_folder() / "troupe" / "file-sums" / identity.place;
}

std::string record_heading(const FileIdentity& identity) {
  return concat("version 1 size ", identity.size, " ctime ", identity.changed_at.count(), " sha256 ");
}

// Empty if the file has to be read.
Result<std::string> known_sum(const fs::path& path) {
  if (const auto sum = sum_from_hub_cache(path)) return *sum;
  const OpenFile file = TROUPE_TRY(OpenFile::for_reading(path));
  const FileIdentity identity = TROUPE_TRY(identify(file, path));
  const std::string heading = record_heading(identity);
  if (const auto record = read_small_file(record_path(identity)); record && record->starts_with(heading)) {
    std::string sum = record->substr(heading.size());
    if (is_sum(sum, SumKind::sha256)) return sum;
  }
  return std::string();
}

Result<std::string> read_and_remember_sum(const fs::path& path) {
  const OpenFile file = TROUPE_TRY(OpenFile::for_reading(path));
  const FileIdentity identity = TROUPE_TRY(identify(file, path));
  const bool settled = has_settled(identity);
  std::string sum = TROUPE_TRY(file_sum(file, SumKind::sha256));
  if (TROUPE_TRY(identify(file, path)) != identity) return unavailable(path.string(), " changed while it was read");
  // A cache that cannot be written only costs time.
  if (settled) static_cast<void>(replace_file(record_path(identity), record_heading(identity) + sum));
  return sum;
}

}  // namespace

Result<Digest> weights_fingerprint(const Checkpoint& checkpoint) {
  const std::vector<fs::path> files = checkpoint.files();
  std::vector<Result<std::string>> sums;
  std::vector<size_t> unread;
  for (size_t i = 0; i < files.size(); ++i) {
    sums.push_back(known_sum(files[i]));
    if (sums[i] && sums[i]->empty()) unread.push_back(i);
  }

  // One core would hash a large model for many minutes.
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < unread.size(); i = next++) sums[unread[i]] = read_and_remember_sum(files[unread[i]]);
  };
  const size_t threads = std::min<size_t>(unread.size(), std::thread::hardware_concurrency());
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  work();
  helpers.clear();

  std::string text = "troupe weights 1\n";
  for (const Result<std::string>& sum : sums) {
    if (!sum) return sum.error();
    text += concat(*sum, '\n');
  }
  return sha256(text);
}

}  // namespace troupe
