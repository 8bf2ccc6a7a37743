#include "base/places.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

namespace troupe {

std::filesystem::path home_folder() {
  if (const char* home = std::getenv("HOME"); home && *home == '/') return home;
  // Services often run without HOME.
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found ? found->pw_dir : "/";
}

bool is_plain_name(std::string_view name) {
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
  return !name.empty() && name.front() != '.' && name.find_first_not_of(allowed) == std::string_view::npos;
}

bool is_hub_id(std::string_view name) {
  const auto is_part = [](std::string_view part) {
    return is_plain_name(part) && part.size() <= 96 && part.find("--") == std::string_view::npos;
  };
  const size_t slash = name.find('/');
  return is_part(name.substr(0, slash)) && (slash == std::string_view::npos || is_part(name.substr(slash + 1)));
}

}  // namespace troupe
