#pragma once

#include <string_view>

#include "api/field.hpp"
#include "base/error.hpp"
#include "text/chat_template.hpp"
#include "text/prompt_text.hpp"

// The one way from a chat request to its prompt, for the server and for `troupe render`. It reads `messages`, `tools`,
// `chat_template_kwargs` and `add_generation_prompt`.
namespace troupe {

Result<PromptText> render_chat_request(std::string_view request_json, const ChatTemplate& chat_template);

// Its two steps, for a request that is parsed already. The first gives the messages as templates expect them.
Result<Json> read_chat_messages(const Field& body);
Result<PromptText> render_chat_prompt(const Field& body, const Json& messages, const ChatTemplate& chat_template);

}  // namespace troupe
