#include "api/dashboard/dashboard.hpp"

#include <algorithm>
#include <array>

namespace troupe {
namespace {

struct File {
  std::string_view path;
  std::string_view text;
};

constexpr std::array files{
#include "dashboard_files.inc"
};

// The page holds the admin token, so it may run nothing but its own files, and may not be framed.
constexpr const char* policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

const char* type_of(std::string_view path) {
  if (path.ends_with(".html")) return "text/html; charset=utf-8";
  return path.ends_with(".css") ? "text/css; charset=utf-8" : "text/javascript; charset=utf-8";
}

}  // namespace

std::optional<HttpReply> dashboard_file(std::string_view path) {
  if (path == "/" || path == "/dashboard") path = "/index.html";
  const auto* file = std::ranges::find(files, path, &File::path);
  if (file == files.end()) return std::nullopt;
  return HttpReply{200,
                   {{"Content-Type", type_of(path)},
                    {"Content-Security-Policy", policy},
                    {"X-Content-Type-Options", "nosniff"},
                    {"Cache-Control", "no-cache"}},
                   std::string(file->text)};
}

}  // namespace troupe
