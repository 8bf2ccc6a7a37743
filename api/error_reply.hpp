#pragma once

#include <string>

#include "api/http/message.hpp"
#include "base/error.hpp"

// Errors in OpenAI's shape: {"error": {"message", "type", "param", "code"}}.
namespace troupe {

int http_status(ErrorKind kind);

HttpReply error_reply(const Error& error);
// For statuses that belong to HTTP itself rather than to a kind of error, such as 405 and 413.
HttpReply refusal_reply(int status, const std::string& message);

// 401, for a missing or unknown API key.
HttpReply unauthorised_reply();

}  // namespace troupe
