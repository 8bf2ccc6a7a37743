#pragma once

#include <optional>
#include <string_view>

#include "api/http/message.hpp"

namespace troupe {

// The page, style sheet or script at `path`. The page gets its data from the admin API, with the user's token.
std::optional<HttpReply> dashboard_file(std::string_view path);

}  // namespace troupe
