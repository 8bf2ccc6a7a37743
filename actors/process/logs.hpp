#pragma once

#include <filesystem>
#include <string>

#include "base/error.hpp"
#include "schema/inspection.capnp.h"

namespace troupe {

struct LogSettings {
  std::string actor;
  std::string node;
  std::filesystem::path file;
  bool json = false;  // one object a line
};

// Sends this process's log to stderr and to the file, which is rotated. SPDLOG_LEVEL sets the level.
Status start_logging(const LogSettings& settings);

// Steps would crowd a terminal, so in text they are at the debug level.
enum class RequestNews : uint8_t { step, outcome, trouble };
// In JSON the id is a field of its own, by which one request's lines can be found in every process's log.
void log_request(RequestNews kind, const std::string& request_id, const std::string& message);

// Answers a logTail or logSince query from `file`.
Status read_log(const std::filesystem::path& file, msg::Query::Reader query, msg::Log::Builder out);

}  // namespace troupe
