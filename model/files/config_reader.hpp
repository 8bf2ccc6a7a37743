// A config is understood in full or refused: no value that changes the maths is ignored or replaced by a default.
#pragma once

#include <filesystem>

#include "base/error.hpp"
#include "model/config.hpp"

namespace troupe {

// Given a folder or its config.json, also takes end tokens from the generation_config.json there, if any.
Result<ModelConfig> read_model_config(const std::filesystem::path& folder_or_config_json);

}  // namespace troupe
