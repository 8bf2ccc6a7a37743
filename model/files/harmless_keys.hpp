#pragma once

#include <string_view>

namespace troupe {

// Whether a top-level config key that Troupe does not read leaves the maths alone. `value` is compact JSON.
bool is_harmless_config_key(std::string_view key, std::string_view value);

}  // namespace troupe
