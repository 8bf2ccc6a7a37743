// One model's part of the cache that huggingface_hub keeps. A blob gets its name only once it has been verified,
// and a snapshot links only to such blobs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/error.hpp"
#include "model/files/file_io.hpp"
#include "model/files/hub_client.hpp"
#include "model/files/hub_settings.hpp"
#include "model/files/progress.hpp"

namespace troupe {

class HubCache {
 public:
  HubCache(const HubSettings& settings, std::string model_id);

  std::optional<std::string> main_commit() const;
  Status set_main_commit(const std::string& commit) const;
  std::filesystem::path snapshot(const std::string& commit) const;

  // Notes that a commit has no such file, so that nobody need ask the hub again.
  void mark_absent(const std::string& commit, const std::string& name) const;
  bool is_marked_absent(const std::string& commit, const std::string& name) const;

  // Puts a file in the snapshot, downloading whatever part of it is not here yet.
  Status add(HubClient& hub, const std::string& commit, const std::string& name, const ProgressCallback& report) const;

 private:
  Result<OpenFile> lock(const HubFile& file, const ProgressCallback& report) const;
  uint64_t partial_bytes(const HubFile& file) const;
  Status download(HubClient& hub, const HubFile& file, const ProgressCallback& report) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
  Duration lock_patience_;
};

}  // namespace troupe
