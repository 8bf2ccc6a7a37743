#include "transport/ucx/log.hpp"

#include <spdlog/spdlog.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>

namespace troupe::ucx {
namespace {

thread_local std::vector<std::string>* held_errors = nullptr;

spdlog::level::level_enum spdlog_level(ucs_log_level_t level, std::string_view line) {
  // Said of Troupe's own settings for a transport that the user has turned off.
  if (line.starts_with("invalid configuration")) return spdlog::level::debug;
  if (level <= UCS_LOG_LEVEL_ERROR) return spdlog::level::err;
  // UCX sends anything finer than a warning only when UCX_LOG_LEVEL asks for it, so that is shown too.
  return level == UCS_LOG_LEVEL_WARN ? spdlog::level::warn : spdlog::level::info;
}

ucs_log_func_rc_t forward(const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
                          const ucs_log_component_config_t* /*component*/, const char* format, va_list arguments) {
  // UCX's own handler is the one that ends the process on a fatal error.
  if (level == UCS_LOG_LEVEL_FATAL) return UCS_LOG_FUNC_RC_CONTINUE;
  std::array<char, 1024> line{};
  if (std::vsnprintf(line.data(), line.size(), format, arguments) < 0) return UCS_LOG_FUNC_RC_CONTINUE;
  if (held_errors != nullptr && level == UCS_LOG_LEVEL_ERROR) {
    held_errors->emplace_back(line.data());
  } else {
    spdlog::log(spdlog_level(level, line.data()), "UCX: {}", line.data());
  }
  return UCS_LOG_FUNC_RC_STOP;
}

// UCX also logs as it unloads, when spdlog is gone.
struct Forwarding {
  Forwarding() {
    spdlog::default_logger();  // made before this, so destroyed after it
    ucs_log_push_handler(forward);
  }
  ~Forwarding() { ucs_log_pop_handler(); }
  Forwarding(const Forwarding&) = delete;
  Forwarding& operator=(const Forwarding&) = delete;
};

}  // namespace

void send_ucx_log_to_spdlog() {
  static const Forwarding forwarding;
}

HeldErrors::HeldErrors() {
  held_errors = &lines_;
}

HeldErrors::~HeldErrors() {
  held_errors = nullptr;
  for (const std::string& line : lines_) spdlog::warn("UCX: {}", line);
}

std::string HeldErrors::take_cause(std::string otherwise) {
  std::string cause = lines_.empty() ? std::move(otherwise) : std::move(lines_.front());
  lines_.clear();
  return cause;
}

}  // namespace troupe::ucx
