#pragma once

// The kinds of value in cluster.yaml. A value that could mean two things is refused, never guessed at.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/config.hpp"
#include "cluster/yaml_document.hpp"

namespace troupe {

// An absolute path, with ~ expanded and a relative one starting from `base`.
Result<std::filesystem::path> parse_folder(std::string_view text, const std::filesystem::path& base);
// The absolute folder that `model` names, or else `model` itself if it has the shape of a hub id.
Result<std::string> locate_model(const std::string& model, const std::filesystem::path& base);
std::filesystem::path default_state_dir(uint16_t port);

Result<uint64_t> parse_cache_size(std::string_view text);
Result<Duration> parse_wait(std::string_view text);
Result<Disaggregate> parse_disaggregate(std::string_view text);

// [0, 1, 4-7] or "0-3,6", in the order written.
Result<std::vector<int32_t>> read_cores(const YamlNode& value);

}  // namespace troupe
