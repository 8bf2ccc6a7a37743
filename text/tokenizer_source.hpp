#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/error.hpp"

namespace troupe {

// A tokenizer's files in memory. Parsing them takes far longer than reading them, so it can be left until it is needed.
struct TokenizerSource {
  struct File {
    static Result<File> read(const std::filesystem::path& path);

    std::filesystem::path path;
    std::string bytes;
  };

  // A model's tokenizer.json, or else its tiktoken.model and tokenizer_config.json.
  static Result<TokenizerSource> read_folder(const std::filesystem::path& folder);

  File tokens;
  std::optional<File> tiktoken_config;
};

}  // namespace troupe
