#pragma once

// A prompt is what transformers' apply_chat_template gives for the same input, byte for byte, with every byte that
// came from the request marked. Only a message's role, when it is a well-known one, counts as the template's own text.

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "base/error.hpp"
#include "text/prompt_text.hpp"

namespace troupe {

struct ChatInput {
  const nlohmann::ordered_json* messages = nullptr;   // an array of objects
  const nlohmann::ordered_json* tools = nullptr;      // an array, or null
  const nlohmann::ordered_json* variables = nullptr;  // chat_template_kwargs, or null; may not name messages or tools
  bool add_generation_prompt = true;
};

// Cheap to move and to copy.
class ChatTemplate {
 public:
  // Takes the first of `override_file`, chat_template.jinja, chat_template.json and tokenizer_config.json that holds a
  // template, and fails with ErrorKind::not_found if none does.
  static Result<ChatTemplate> load(const std::filesystem::path& folder,
                                   const std::optional<std::filesystem::path>& override_file = {});

  // Thread-safe. Every failure, the template's own raise_exception included, is ErrorKind::bad_input.
  Result<PromptText> render(const ChatInput& input) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

// The tokenizer's eos_token, if it names one, since that ends a reply too.
Result<std::optional<std::string>> read_end_token(const std::filesystem::path& folder);

}  // namespace troupe
