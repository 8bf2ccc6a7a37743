#include "tools/cli/client/failure.hpp"

#include <nlohmann/json.hpp>

#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/layout.hpp"

namespace troupe::cli {

std::string excerpt(std::string_view text) {
  constexpr size_t max_quoted_bytes = 300;
  text = text.substr(0, text.find_last_not_of(" \r\n") + 1);
  return concat(text.substr(0, max_quoted_bytes), text.size() > max_quoted_bytes ? "..." : "");
}

Failure refusal_in(std::string kind, std::string_view body) {
  if (const auto answer = parse_json(body)) {
    const Json& error = member(*answer, "error");
    for (const std::string& words : {text_in(error, "message"), text_in(*answer, "error"), text_in(*answer, "message"),
                                     text_in(*answer, "detail")}) {
      if (!words.empty()) return {std::move(kind), excerpt(words), text_in(error, "code")};
    }
  }
  return {std::move(kind), body.empty() ? "no reason was given" : excerpt(body)};
}

Error error_of(const Failure& failure, const std::string& url) {
  const std::string& kind = failure.kind;
  const std::string message = for_terminal(concat(url, ": ", kind, ": ", failure.message));
  if (kind == "HTTP 401" || kind == "HTTP 403") {
    return bad_input(message, "; give a key with --api-key or TROUPE_API_KEY").coded(kind);
  }
  if (kind == "HTTP 404") return not_found(message, "; check --url and --model").coded(kind);
  return (kind == "HTTP 400" || kind == "HTTP 422" ? bad_input(message) : unavailable(message)).coded(kind);
}

}  // namespace troupe::cli
