#pragma once

#include <filesystem>
#include <string>

#include "base/error.hpp"
#include "schema/inspection.capnp.h"

namespace troupe {

// Sends this process's log to stderr and to `file`, which is rotated. SPDLOG_LEVEL sets the level.
Status start_logging(const std::string& actor_id, const std::filesystem::path& file);

// Answers a logTail or logSince query from `file`.
Status read_log(const std::filesystem::path& file, msg::Query::Reader query, msg::Log::Builder out);

}  // namespace troupe
