#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "base/error.hpp"
#include "text/chat_template.hpp"
#include "text/prompt_text.hpp"

// The one way from a chat request to its prompt, for the server and for `troupe render`. It reads `messages`, `tools`,
// `chat_template_kwargs` and `add_generation_prompt`.
namespace troupe {

Result<PromptText> render_chat_request(std::string_view request_json, const ChatTemplate& chat_template);

// For a request that is parsed already.
Result<PromptText> render_chat_prompt(const nlohmann::ordered_json& request, const ChatTemplate& chat_template);

}  // namespace troupe
