#include "tools/cli/bench/request.hpp"

#include <nlohmann/json.hpp>

#include "tools/cli/admin/answer.hpp"

namespace troupe::bench {
namespace {

using cli::list_in;
using cli::text_in;

// A turn's prompt begins with the turn before it and that turn's reply.
std::string plain_prompt(const Json& turn) {
  std::string prompt;
  for (const Json& message : list_in(turn, "messages")) {
    prompt += text_in(message, "content");
    for (const Json& part : list_in(message, "content")) prompt += text_in(part, "text");
  }
  return prompt;
}

}  // namespace

std::string path_of(Api api) {
  return api == Api::chat ? "/chat/completions" : "/completions";
}

Status check_extra_body(std::string_view text) {
  if (!TROUPE_TRY(parse_json(text)).is_object()) return bad_input("must be a JSON object");
  return {};
}

std::string request_body(const RequestStyle& style, Json turn, int32_t reply_tokens, uint32_t seed) {
  Json body = style.api == Api::chat ? std::move(turn) : Json{{"prompt", plain_prompt(turn)}};
  body["model"] = style.model;
  body["max_tokens"] = reply_tokens;
  body["ignore_eos"] = true;
  body["temperature"] = 0;
  body["seed"] = seed;
  body["stream"] = true;
  body["stream_options"]["include_usage"] = true;
  body.merge_patch(*parse_json(style.extra_body));
  return json_text(body);
}

}  // namespace troupe::bench
