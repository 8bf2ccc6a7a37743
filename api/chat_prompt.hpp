// The one way from a chat request to its prompt, for the server and for `troupe render`.
#pragma once

#include <string_view>

#include "api/field.hpp"
#include "base/error.hpp"
#include "text/chat_template.hpp"
#include "text/prompt_text.hpp"
#include "text/tools/dialect.hpp"
#include "text/tools/reply_plan.hpp"

namespace troupe {

struct ChatPrompt {
  PromptText text;
  ReplyPlan plan;
};

// Reads the fields that chat_request.hpp lists. `messages` come from read_chat_messages, and are left with the text
// that the prompt has of them.
Result<ChatPrompt> make_chat_prompt(const Field& body, Json& messages, const ChatTemplate& chat_template,
                                    const ChatDialect& dialect);

// Reads the messages too. With no dialect, the result is the template's own output for the request as it stands.
Result<PromptText> render_chat_request(std::string_view request_json, const ChatTemplate& chat_template,
                                       const ChatDialect* dialect = nullptr);

}  // namespace troupe
