#include "api/prompt_tokens.hpp"

#include <nlohmann/json.hpp>

#include "api/chat_messages.hpp"
#include "api/chat_prompt.hpp"

namespace troupe {
namespace {

constexpr size_t max_salt_bytes = 1024;

// Clients look for the words "maximum context length" as well as for the code.
Error too_long(const Field& prompt, size_t max_tokens) {
  return prompt.invalid(concat("exceeds the maximum context length: it may have at most ", max_tokens, " tokens"))
      .coded(too_long_code);
}

Result<std::vector<TokenId>> checked(Result<std::vector<TokenId>> tokens, const Field& prompt, int32_t vocab_size,
                                     size_t max_tokens) {
  if (!tokens) return tokens.error().code == too_long_code ? too_long(prompt, max_tokens) : tokens.error();
  for (const TokenId token : *tokens) {
    if (token >= vocab_size) return prompt.invalid(concat("spells token ", token, ", which the model lacks"));
  }
  return tokens;
}

}  // namespace

Result<ChatTokens> tokenize_chat(const Field& body, const ServedModel& model, size_t max_tokens,
                                 std::string_view tenant) {
  const Field messages = body["messages"];
  if (!model.chat_template) return messages.not_supported(model.chat_template.error().message);
  Json conversation = TROUPE_TRY(read_chat_messages(body));
  auto [prompt, plan] = TROUPE_TRY(make_chat_prompt(body, conversation, *model.chat_template, model.dialect));
  const std::string_view salt = TROUPE_TRY(body["cache_salt"].text("", max_salt_bytes));
  const EncodeOptions options{.max_tokens = max_tokens, .cache_scope = concat(tenant.size(), ":", tenant, salt)};
  auto tokens = TROUPE_TRY(checked(model.tokenizer->encode(prompt, options), messages, model.vocab_size, max_tokens));
  ChatOutline outline = outline_chat(conversation, prompt, tokens, *model.tokenizer);
  return ChatTokens{std::move(tokens), std::move(outline), std::move(plan)};
}

Result<std::vector<TokenId>> tokenize_text(const Field& text, const ServedModel& model, const EncodeOptions& options) {
  const std::string_view prompt = TROUPE_TRY(text.text());
  return checked(model.tokenizer->encode(prompt, options), text, model.vocab_size, options.max_tokens);
}

Result<std::vector<TokenId>> read_token_ids(const Field& list, const ServedModel& model, size_t max_tokens) {
  if (!list.is_list()) return list.invalid("must be a list of token ids");
  const size_t count = TROUPE_TRY(list.size());
  if (count > max_tokens) return too_long(list, max_tokens);
  std::vector<TokenId> tokens(count);
  for (size_t index = 0; index < count; ++index) {
    tokens[index] = static_cast<TokenId>(TROUPE_TRY(list.at(index).integer(0, model.vocab_size - 1)));
  }
  return tokens;
}

}  // namespace troupe
