#include "actors/process/logs.hpp"

#include <spdlog/cfg/env.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "base/units.hpp"
#include "model/files/file_io.hpp"

namespace troupe {
namespace {

constexpr size_t rotate_at_bytes = 16 * MiB;
constexpr size_t kept_files = 2;
constexpr uint64_t most_bytes_an_answer = 1 * MiB;

// Where the last `count` lines of `text` begin.
size_t start_of_tail(std::string_view text, uint32_t count) {
  size_t start = text.size();
  while (count-- > 0 && start > 0) start = text.substr(0, start - 1).rfind('\n') + 1;
  return start;
}

}  // namespace

Status start_logging(const std::string& actor_id, const std::filesystem::path& file) {
  try {
    const spdlog::sinks_init_list sinks{
        std::make_shared<spdlog::sinks::stderr_color_sink_mt>(),
        std::make_shared<spdlog::sinks::rotating_file_sink_mt>(file.string(), rotate_at_bytes, kept_files)};
    spdlog::set_default_logger(std::make_shared<spdlog::logger>(actor_id, sinks));
  } catch (const spdlog::spdlog_ex& error) {
    return unavailable(error.what());
  }
  // In UTC, so that the logs of several machines can be merged.
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %n %v", spdlog::pattern_time_type::utc);
  spdlog::flush_on(spdlog::level::trace);
  spdlog::cfg::load_env_levels();
  return {};
}

Status read_log(const std::filesystem::path& file, msg::Query::Reader query, msg::Log::Builder out) {
  // An actor that has not started has logged nothing.
  if (!is_file(file)) return {};
  const OpenFile log = TROUPE_TRY(OpenFile::for_reading(file));
  const uint64_t size = log.size();
  uint64_t offset = size - std::min(size, most_bytes_an_answer);
  // A cursor past the end is from before a rotation.
  if (query.isLogSince()) offset = query.getLogSince() <= size ? query.getLogSince() : 0;

  std::string text = TROUPE_TRY(log.read_at(offset, most_bytes_an_answer));
  text.resize(text.rfind('\n') + 1);
  out.setCursor(offset + text.size());
  if (query.isLogTail()) {
    const size_t first_whole_line = offset == 0 ? 0 : text.find('\n') + 1;
    text.erase(0, std::max(first_whole_line, start_of_tail(text, query.getLogTail())));
  }
  out.setText(text);
  return {};
}

}  // namespace troupe
