#include <optional>
#include <utility>

#include "api/anthropic/messages.hpp"
#include "api/chat_messages.hpp"
#include "api/translated_chat.hpp"

namespace troupe::anthropic {
namespace {

Error unreadable(const Field& block, std::string_view type) {
  return block.not_supported(concat("only text, thinking and tool blocks are read, not ", type));
}

// Claude Code opens its system prompt with a line that differs in every request, which would defeat the cache.
std::string_view without_billing_header(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t line_end = text.find('\n');
  return line_end == std::string_view::npos ? std::string_view() : text.substr(line_end + 1);
}

Result<size_t> count_blocks(const Field& content) {
  if (!content.is_list()) return content.invalid("must be a string or a list of blocks");
  return content.size();
}

// Of a system prompt or a tool's result.
Result<std::string> read_text(const Field& content, bool is_system) {
  std::string text;
  const auto add = [&](std::string_view part) { add_line(text, is_system ? without_billing_header(part) : part); };
  if (!content || content.is_text()) {
    add(*content.text(""));
    return text;
  }
  const size_t count = TROUPE_TRY(count_blocks(content));
  for (size_t index = 0; index < count; ++index) {
    const Field block = content.at(index);
    const std::string_view type = TROUPE_TRY(block["type"].text({}, max_word_bytes));
    // A search for tools answers with their names. Deferred tools are all declared anyway.
    if (type != "text" && type != "tool_reference") return unreadable(block, type);
    add(TROUPE_TRY(block[type == "text" ? "text" : "tool_name"].text()));
  }
  return text;
}

Status add_user_blocks(TranslatedChat& chat, const Field& content) {
  const size_t count = TROUPE_TRY(count_blocks(content));
  std::optional<std::string> text;
  for (size_t index = 0; index < count; ++index) {
    const Field block = content.at(index);
    const std::string_view type = TROUPE_TRY(block["type"].text({}, max_word_bytes));
    if (type == "text") {
      add_line(text ? *text : text.emplace(), TROUPE_TRY(block["text"].text()));
      continue;
    }
    if (type != "tool_result") return unreadable(block, type);
    const std::string_view id = TROUPE_TRY(block["tool_use_id"].text());
    std::string result = TROUPE_TRY(read_text(block["content"], false));
    if (TROUPE_TRY(block["is_error"].boolean(false))) result.insert(0, "Error: ");
    chat.add_result(id, result);
  }
  // Templates want results straight after their calls.
  if (text || count == 0) chat.add_user(text.value_or(""));
  return {};
}

Status add_assistant_block(TranslatedChat& chat, const Field& block) {
  const std::string_view type = TROUPE_TRY(block["type"].text({}, max_word_bytes));
  if (type == "text") {
    chat.add_reply(TROUPE_TRY(block["text"].text()));
  } else if (type == "thinking") {
    chat.add_reasoning(TROUPE_TRY(block["thinking"].text()));
  } else if (type == "tool_use") {
    const std::string_view id = TROUPE_TRY(block["id"].text());
    const std::string_view name = TROUPE_TRY(block["name"].text());
    if (!block["input"].is_object()) return block["input"].invalid("must be an object");
    chat.add_call(id, name, *block["input"].json());
  } else if (type != "redacted_thinking" && type != "server_tool_use" && !type.ends_with("_tool_result")) {
    return unreadable(block, type);  // those three are from turns that Anthropic served, and only it can read them
  }
  return {};
}

Status add_message(TranslatedChat& chat, const Field& message) {
  const std::string_view role = TROUPE_TRY(message["role"].text());
  const Field content = message["content"];
  if (role == "system") {
    chat.add_system(TROUPE_TRY(read_text(content, true)));
  } else if (role == "user") {
    if (!content.is_text()) return add_user_blocks(chat, content);
    chat.add_user(*content.text());
  } else if (role == "assistant") {
    chat.add_reply(content.is_text() ? *content.text() : "");
    if (content.is_text()) return {};
    const size_t count = TROUPE_TRY(count_blocks(content));
    for (size_t index = 0; index < count; ++index) TROUPE_TRY(add_assistant_block(chat, content.at(index)));
  } else {
    return message["role"].invalid("must be user, assistant or system");
  }
  return {};
}

Status add_tools(TranslatedChat& chat, const Field& tools) {
  const size_t count = TROUPE_TRY(tools.size());
  for (size_t index = 0; index < count; ++index) {
    const Field tool = tools.at(index);
    // Any other type is defined by Anthropic, such as web search, and comes with no schema to show a model.
    if (TROUPE_TRY(tool["type"].text("custom")) != "custom") continue;
    const std::string_view name = TROUPE_TRY(tool["name"].text());
    const std::string_view description = TROUPE_TRY(tool["description"].text(""));
    TROUPE_TRY(chat.add_tool(tool, name, description, tool["input_schema"]));
  }
  return {};
}

Status set_tool_choice(TranslatedChat& chat, const Field& choice) {
  if (!choice) return {};
  const std::string_view type = TROUPE_TRY(choice["type"].text());
  if (type == "tool") {
    const std::string_view name = TROUPE_TRY(choice["name"].text());
    chat.set("tool_choice", {{"type", "function"}, {"function", {{"name", name}}}}, choice);
    chat.blame("tool_choice.function", choice);
  } else if (type == "auto" || type == "any" || type == "none") {
    chat.set("tool_choice", type == "any" ? "required" : type, choice);
  } else {
    return choice["type"].invalid("must be auto, any, tool or none");
  }
  const Field serial = choice["disable_parallel_tool_use"];
  chat.set("parallel_tool_calls", !TROUPE_TRY(serial.boolean(false)), serial);
  return {};
}

Status set_thinking(TranslatedChat& chat, const Field& body) {
  const Field thinking = body["thinking"];
  const bool thinks = thinking && TROUPE_TRY(thinking["type"].text()) != "disabled";
  const Field effort = body["output_config"]["effort"];
  const std::string_view level = TROUPE_TRY(effort.text("medium"));
  chat.set("reasoning_effort", thinks ? level : "none", effort ? effort : thinking);
  return {};
}

Status set_format(TranslatedChat& chat, const Field& body) {
  const Field format = body["output_config"]["format"] ? body["output_config"]["format"] : body["output_format"];
  if (!format) return {};
  if (TROUPE_TRY(format["type"].text()) != "json_schema") return format["type"].invalid("must be json_schema");
  if (!format["schema"].is_object()) return format["schema"].invalid("must be an object");
  const Json schema{{"name", "reply"}, {"schema", *format["schema"].json()}};
  chat.set("response_format", {{"type", "json_schema"}, {"json_schema", schema}}, format);
  chat.blame("response_format.json_schema", format);
  return {};
}

Result<TranslatedChat> translate(const Field& body) {
  TROUPE_TRY(body["mcp_servers"].refuse_unless({"[]"}, "the client must run its own tools"));
  TROUPE_TRY(body["container"].refuse_unless({}, "the client must run its own tools"));
  TranslatedChat chat(body);
  if (const Field stop = body["stop_sequences"]) chat.set("stop", *stop.json(), stop);
  TROUPE_TRY(add_tools(chat, body["tools"]));
  TROUPE_TRY(set_tool_choice(chat, body["tool_choice"]));
  TROUPE_TRY(set_thinking(chat, body));
  TROUPE_TRY(set_format(chat, body));

  chat.add_system(TROUPE_TRY(read_text(body["system"], true)));
  const Field messages = body["messages"];
  const size_t count = TROUPE_TRY(messages.size());
  if (count == 0) return messages.invalid("must be a list of at least one message");
  for (size_t index = 0; index < count; ++index) TROUPE_TRY(add_message(chat, messages.at(index)));
  return chat;
}

}  // namespace

Result<Order> read_request(const Field& body, const openai::RequestContext& context) {
  TranslatedChat chat = TROUPE_TRY(translate(body));
  if (chat.ends_with_reply()) {
    return body["messages"].invalid("may not end with the assistant's: continuing a reply is not supported");
  }
  Order order = TROUPE_TRY(chat.order(context, body["max_tokens"]));
  order.format = reply_format(context.id, context.model->name, order.request.prompts[0].size());
  return order;
}

Result<size_t> count_tokens(const Field& body, const openai::RequestContext& context) {
  return TROUPE_TRY(translate(body)).count_tokens(context);
}

}  // namespace troupe::anthropic
