#include "actors/process/logs.hpp"

#include <spdlog/cfg/env.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "model/files/file_io.hpp"

namespace troupe {
namespace {

constexpr size_t rotate_at_bytes = 16 * MiB;
constexpr size_t kept_files = 2;
constexpr uint64_t most_bytes_an_answer = 1 * MiB;

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): the logger that they describe is global too
bool logs_json = false;
// spdlog has no fields, and formats on the thread that logs.
thread_local const std::string* request_being_logged = nullptr;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

// A JSON line's members after its time and level, and its closing brace.
class JsonMembers final : public spdlog::custom_flag_formatter {
 public:
  explicit JsonMembers(LogSettings settings) : settings_(std::move(settings)) {}

  void format(const spdlog::details::log_msg& line, const std::tm& /*time*/, spdlog::memory_buf_t& out) override {
    nlohmann::ordered_json members{{"actor", settings_.actor}, {"node", settings_.node}};
    if (request_being_logged != nullptr) members["request_id"] = *request_being_logged;
    members["message"] = std::string_view(line.payload.data(), line.payload.size());
    const std::string text = members.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
    out.append(std::string_view(text).substr(1));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override { return std::make_unique<JsonMembers>(settings_); }

 private:
  LogSettings settings_;
};

// Where the last `count` lines of `text` begin.
size_t start_of_tail(std::string_view text, uint32_t count) {
  size_t start = text.size();
  while (count-- > 0 && start > 0) start = text.substr(0, start - 1).rfind('\n') + 1;
  return start;
}

}  // namespace

Status start_logging(const LogSettings& settings) {
  try {
    const spdlog::sinks_init_list sinks{
        std::make_shared<spdlog::sinks::stderr_color_sink_mt>(),
        std::make_shared<spdlog::sinks::rotating_file_sink_mt>(settings.file.string(), rotate_at_bytes, kept_files)};
    spdlog::set_default_logger(std::make_shared<spdlog::logger>(settings.actor, sinks));
  } catch (const spdlog::spdlog_ex& error) {
    return unavailable(error.what());
  }
  // In UTC, so that the logs of several machines can be merged.
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonMembers>('*', settings)
      .set_pattern(settings.json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%*)"
                                 : "%Y-%m-%d %H:%M:%S.%e %^%l%$ %n %v");
  spdlog::set_formatter(std::move(formatter));
  logs_json = settings.json;
  spdlog::flush_on(spdlog::level::trace);
  spdlog::cfg::load_env_levels();
  return {};
}

void log_request(RequestNews kind, const std::string& request_id, const std::string& message) {
  const auto level = kind == RequestNews::trouble ? spdlog::level::warn : spdlog::level::info;
  if (!logs_json)
    return spdlog::log(kind == RequestNews::step ? spdlog::level::debug : level, "{} {}", request_id, message);
  request_being_logged = &request_id;
  spdlog::log(level, "{}", message);
  request_being_logged = nullptr;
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
