#pragma once

// One YAML document as a graph without cycles: merge keys are applied and every mapping's keys are distinct. An alias
// shares its anchor's node, so memory is proportional to the file however the aliases nest.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace troupe {

struct YamlNode {
  enum class Kind : uint8_t { empty, scalar, list, mapping };
  struct Entry {
    const YamlNode* key;  // a scalar
    const YamlNode* value;
  };

  Kind kind = Kind::empty;
  int32_t line = 1;
  std::string text;
  bool quoted = false;
  std::vector<const YamlNode*> items;
  std::vector<Entry> entries;
};

struct YamlDocument {
  std::vector<std::unique_ptr<YamlNode>> nodes;
  const YamlNode* root = nullptr;  // null when the file holds only comments and blanks
};

Result<std::string> read_yaml_file(const std::filesystem::path& file);

// A mistake is reported as "FILE:LINE: key: what is wrong; a suggestion", and quotes nothing from below the top-level
// key `secret`.
Result<YamlDocument> parse_yaml(std::string bytes, const std::filesystem::path& file, std::string_view secret);

}  // namespace troupe
