#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.hpp"

namespace troupe::cli {

// As typed. docs/cli.md says what each means.
struct ChatArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> url;
  std::string model;
  std::string api_key;
  std::string system;
  std::optional<int32_t> max_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> seed;
  bool interactive = false;
  std::string timeout = "10m";
};

// `file` is what -f gave, or empty.
Status run_chat(const std::string& file, const ChatArguments& given);

}  // namespace troupe::cli
