#include "model/files/hub_settings.hpp"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/places.hpp"
#include "base/units.hpp"
#include "model/files/file_io.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string trimmed(const std::string& text) {
  constexpr const char* spaces = " \t\r\n";
  const size_t first = text.find_first_not_of(spaces);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(spaces) + 1 - first);
}

// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !trimmed(value).empty()) return trimmed(value);
  }
  return std::nullopt;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = variable(names).value_or(fallback.string());
  return value.starts_with("~/") ? home_folder() / value.substr(2) : fs::path(value);
}

bool is_true(const std::string& value) {
  const auto words = {"1", "on", "yes", "true"};
  return std::ranges::any_of(words, [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

}  // namespace

fs::path user_cache_folder() {
  return path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache");
}

HubSettings hub_settings_from_environment() {
  HubSettings settings;
  const fs::path home = path_variable({"HF_HOME"}, user_cache_folder() / "huggingface");
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.endpoint = variable({"HF_ENDPOINT"}).value_or(settings.endpoint);
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  settings.offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or(""));
  if (const auto token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    settings.token = *token;
  } else if (const auto saved = read_small_file(path_variable({"HF_TOKEN_PATH"}, home / "token"))) {
    settings.token = trimmed(*saved);
  }
  if (const auto timeout = parse_duration(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or("") + "s")) {
    using namespace std::chrono_literals;
    settings.stall_timeout = std::chrono::ceil<std::chrono::seconds>(std::clamp<Duration>(*timeout, 1s, 1h));
  }
  return settings;
}

}  // namespace troupe
