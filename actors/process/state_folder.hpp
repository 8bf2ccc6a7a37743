#pragma once

#include <filesystem>
#include <string>

#include "base/error.hpp"
#include "model/files/file_io.hpp"

namespace troupe {

// The layout of `state_dir`, whose files only their user can read.
class StateFolder {
 public:
  explicit StateFolder(std::filesystem::path path) : path_(std::move(path)) {}

  // Makes the folder, and keeps other agents of the same node out until the returned file is closed.
  // From then on this process makes private files.
  // `node` is empty for the first node, whose lock stands for the cluster.
  Result<OpenFile> lock(const std::string& node) const;

  // Made on first use.
  Result<std::string> admin_token() const;

  std::filesystem::path admin_address_file() const { return path_ / "admin_address"; }
  std::filesystem::path config_copy_file() const { return path_ / "serve.yaml"; }
  std::filesystem::path desired_state_file() const { return path_ / "desired_state"; }
  std::filesystem::path log_file(const std::string& actor_id) const { return path_ / "logs" / (actor_id + ".log"); }

 private:
  std::filesystem::path path_;
};

}  // namespace troupe
