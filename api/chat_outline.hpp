// What is kept of a chat's messages once they are tokens. It holds none of their text.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "base/ids.hpp"

namespace troupe {

struct PromptText;
class Tokenizer;

struct ChatOutline {
  struct Message {
    std::string role;
    size_t end = 0;  // one past its last token; the next message's header starts here
  };

  size_t begin = 0;  // the first message's first token
  std::vector<Message> messages;
  size_t instructions_hash = 0;  // of the messages before the user's first
  size_t question_hash = 0;      // of the user's first
};

// `messages` are as read_chat_messages gives them. Each is looked for by its opening characters among the prompt's
// pieces of request text, in near-linear time. One that has none there gets the template's text in its place.
ChatOutline outline_chat(const nlohmann::ordered_json& messages, const PromptText& prompt,
                         std::span<const TokenId> tokens, const Tokenizer& tokenizer);

}  // namespace troupe
