#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace troupe {

struct CertifiedNode {
  std::string name;
  std::string host;  // the name or IP address that its peers dial
};

// Leaves `folder` with an authority (ca.crt, ca.key) and a certificate from it for each node (NAME.crt, NAME.key),
// and returns the files that it had to write. An authority is never replaced. A node's files are replaced only if
// they are unusable, name another host or expire within 30 days.
Result<std::vector<std::filesystem::path>> write_certificates(const std::filesystem::path& folder,
                                                              std::span<const CertifiedNode> nodes);

}  // namespace troupe
