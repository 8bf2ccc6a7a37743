#pragma once

// Inputs are JSON text, which keeps the JSON library out of most test files: an object with any of "messages", "tools",
// "variables" and "add_generation_prompt".

#include <string>
#include <string_view>

#include "text/chat_template.hpp"

namespace troupe::test {

Result<ChatTemplate> load_source(std::string_view source, std::string_view tokenizer_config = "{}");
Result<PromptText> render(const ChatTemplate& chat_template, std::string_view input = "{}");
Result<PromptText> render_source(std::string_view source, std::string_view input = "{}");

// The text, with what came from the request between ‹ and ›.
std::string with_marks(const PromptText& prompt);

}  // namespace troupe::test
