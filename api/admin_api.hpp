#pragma once

// The admin port. Without the token it serves only the dashboard's files, which hold no data, and the metrics to this
// machine.

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "api/admin_command.hpp"
#include "api/http/server.hpp"
#include "base/error.hpp"

namespace troupe {

// The `code` of an error reply, by ErrorKind: HTTP statuses alone do not tell the kinds apart.
inline constexpr std::array<std::string_view, 6> admin_error_codes = {"bad_input",  "not_found",   "unsupported",
                                                                      "overloaded", "unavailable", "internal"};
inline constexpr uint32_t default_log_lines = 50;
inline constexpr uint32_t max_log_lines = 100'000;

Result<std::unique_ptr<HttpServer>> serve_admin(int listening_fd, std::string token, admin::Handler handler);

}  // namespace troupe
