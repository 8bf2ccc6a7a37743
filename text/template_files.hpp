// Finds a model's chat templates and special tokens among its files, where transformers finds them.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/error.hpp"

namespace troupe {

using TextByName = std::map<std::string, std::string>;

struct TemplateSources {
  std::filesystem::path file;
  TextByName by_name;  // one is named "default"
};

// From the files that ChatTemplate::load lists.
Result<TemplateSources> read_template_sources(const std::filesystem::path& folder,
                                              const std::optional<std::filesystem::path>& override_file);

// By the names that templates use, such as "eos_token".
Result<TextByName> read_special_tokens(const std::filesystem::path& folder);

}  // namespace troupe
