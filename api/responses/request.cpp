#include <utility>

#include "api/chat_messages.hpp"
#include "api/chat_tools.hpp"
#include "api/responses/responses.hpp"
#include "api/translated_chat.hpp"

namespace troupe::responses {
namespace {

constexpr std::string_view stateless = "nothing is stored, so send the whole conversation in `input`";

Status refuse_features(const Field& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    TROUPE_TRY(body[name].refuse_unless({}, stateless));
  }
  for (const char* name : {"store", "background"}) TROUPE_TRY(body[name].refuse_unless({"false"}, stateless));
  TROUPE_TRY(body["truncation"].refuse_unless({R"("disabled")"}, "shorten `input` instead"));
  TROUPE_TRY(body["context_management"].refuse_unless({"[]"}, "shorten `input` instead"));
  TROUPE_TRY(body["moderation"].refuse_unless({}));
  constexpr std::string_view use_chat = "log-probabilities come with /v1/chat/completions";
  TROUPE_TRY(body["top_logprobs"].refuse_unless({"0"}, use_chat));
  const Field include = body["include"];
  const size_t count = TROUPE_TRY(include.size());
  for (size_t index = 0; index < count; ++index) {
    const Field item = include.at(index);
    if (TROUPE_TRY(item.text()) == "message.output_text.logprobs") return item.not_supported(use_chat);
  }
  return {};
}

Result<std::string> read_text(const Field& content) {
  if (!content || content.is_text()) return std::string(*content.text(""));
  if (!content.is_list()) return content.invalid("must be a string or a list of parts");
  std::string text;
  const size_t count = *content.size();
  for (size_t index = 0; index < count; ++index) {
    const Field part = content.at(index);
    const std::string_view type = TROUPE_TRY(part["type"].text({}, max_word_bytes));
    const bool is_text = type == "text" || type.ends_with("_text");
    if (!is_text && type != "refusal") return part.not_supported(concat("only text is read, not ", type));
    add_line(text, TROUPE_TRY(part[is_text ? "text" : "refusal"].text()));
  }
  return text;
}

std::string function_name(std::string_view space, std::string_view name) {
  return concat(space, space.empty() || space.ends_with('_') ? "" : "__", name);
}

// Of a past call, or of a choice.
Result<std::string> read_function_name(const Field& call) {
  const std::string_view space = TROUPE_TRY(call["namespace"].text(""));
  return function_name(space, TROUPE_TRY(call["name"].text()));
}

Json choice_of(const std::string& function) {
  return {{"type", "function"}, {"function", {{"name", function}}}};
}

class RequestReader {
 public:
  explicit RequestReader(const Field& body) : body_(body), chat_(body) {}

  Result<Order> read(const openai::RequestContext& context) {
    TROUPE_TRY(refuse_features(body_));
    TROUPE_TRY(add_tools(body_["tools"]));
    TROUPE_TRY(set_tool_choice(body_["tool_choice"]));
    TROUPE_TRY(set_format(body_["text"]["format"]));
    if (const Field flag = body_["parallel_tool_calls"]) chat_.set("parallel_tool_calls", *flag.json(), flag);
    if (const Field effort = body_["reasoning"]["effort"]) chat_.set("reasoning_effort", *effort.json(), effort);
    chat_.add_system(TROUPE_TRY(body_["instructions"].text("")));
    TROUPE_TRY(add_input(body_["input"]));
    Order order = TROUPE_TRY(chat_.order(context, body_["max_output_tokens"]));
    order.format = reply_format(context.id, settings(*context.model), std::move(tools_));
    return order;
  }

 private:
  Status add_input(const Field& input) {
    chat_.blame("messages", input);
    if (input.is_text()) {
      chat_.add_user(*input.text());
      return {};
    }
    const size_t count = input.is_list() ? *input.size() : 0;
    if (count == 0) return input.invalid("must be a string or a list of at least one item");
    for (size_t index = 0; index < count; ++index) TROUPE_TRY(add_item(input.at(index)));
    return {};
  }

  Status add_item(const Field& item) {
    const bool is_reference = item["id"] && !item["role"];
    const std::string_view type =
        TROUPE_TRY(item["type"].text(is_reference ? "item_reference" : "message", max_word_bytes));
    if (type == "message") return add_message(item);
    if (type == "function_call" || type == "custom_tool_call") return add_call(item, type == "custom_tool_call");
    if (type == "additional_tools" || type == "tool_search_output") return add_tools(item["tools"]);
    if (type == "item_reference") return item.not_supported(stateless);
    if (type == "reasoning") {
      const std::string content = TROUPE_TRY(read_text(item["content"]));
      const std::string summary = TROUPE_TRY(read_text(item["summary"]));
      chat_.add_reasoning(content.empty() ? summary : content);
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      const std::string_view id = TROUPE_TRY(item["call_id"].text());
      chat_.add_result(id, TROUPE_TRY(read_text(item["output"])));
    } else if (!type.ends_with("_search_call")) {  // those are from turns that OpenAI served, and hold no results
      return item.not_supported(concat("an item of type ", type, " cannot be read"));
    }
    return {};
  }

  Status add_message(const Field& message) {
    const std::string_view role = TROUPE_TRY(message["role"].text());
    const std::string text = TROUPE_TRY(read_text(message["content"]));
    if (role == "user") {
      chat_.add_user(text);
    } else if (role == "assistant") {
      chat_.add_reply(text);
    } else if (role == "system" || role == "developer") {
      chat_.add_system(text);
    } else {
      return message["role"].invalid("must be user, assistant, system or developer");
    }
    return {};
  }

  Status add_call(const Field& call, bool is_custom) {
    const std::string_view id = TROUPE_TRY(call["call_id"].text());
    const std::string name = TROUPE_TRY(read_function_name(call));
    const std::string_view text = TROUPE_TRY(call[is_custom ? "input" : "arguments"].text(""));
    chat_.add_call(id, name, is_custom ? Json{{"input", text}} : Json(text));
    return {};
  }

  Status add_tools(const Field& tools) {
    const size_t count = TROUPE_TRY(tools.size());
    for (size_t index = 0; index < count; ++index) {
      const Field tool = tools.at(index);
      const std::string_view type = TROUPE_TRY(tool["type"].text());
      // OpenAI runs or defines the other types, such as web search. Clients declare them unasked.
      if (type != "function" && type != "custom" && type != "namespace") continue;
      TROUPE_TRY(type == "namespace" ? add_namespace(tool) : add_tool(tool, "", ""));
      Json& echo = echoed_tools_.emplace_back(*tool.json());
      if (type != "function") continue;
      for (const char* required : {"parameters", "strict"}) echo.emplace(required, nullptr);
    }
    return {};
  }

  Status add_namespace(const Field& group) {
    const std::string_view space = TROUPE_TRY(group["name"].text({}, max_tool_name_bytes));
    const std::string_view description = TROUPE_TRY(group["description"].text(""));
    const Field tools = group["tools"];
    const size_t count = TROUPE_TRY(tools.size());
    // The description can be a page long, so only the first tool carries it.
    for (size_t index = 0; index < count; ++index) {
      TROUPE_TRY(add_tool(tools.at(index), space, index == 0 ? description : ""));
    }
    return {};
  }

  Status add_tool(const Field& tool, std::string_view space, std::string_view preface) {
    const bool is_custom = TROUPE_TRY(tool["type"].text()) == "custom";
    const std::string_view name = TROUPE_TRY(tool["name"].text({}, max_tool_name_bytes));
    const std::string function = function_name(space, name);
    const auto [known, is_new] = tools_.try_emplace(function, Tool{std::string(space), std::string(name), is_custom});
    if (!is_new && known->second.space == space) return {};  // a search for tools may find one twice
    if (!is_new) return tool["name"].invalid(concat("makes a second tool called ", function));
    std::string description(preface);
    add_line(description, TROUPE_TRY(tool["description"].text("")));
    if (!is_custom) return chat_.add_tool(tool, function, description, tool["parameters"]);

    if (const Field grammar = tool["format"]["definition"]) {
      const std::string_view syntax = TROUPE_TRY(tool["format"]["syntax"].text());
      add_line(description, concat("`input` must follow this ", syntax, " grammar:"));
      add_line(description, TROUPE_TRY(grammar.text()));
    }
    static const Json free_text = *parse_json(R"({"type": "object", "properties": {"input": {"type": "string"}},
                                                  "required": ["input"], "additionalProperties": false})");
    return chat_.add_tool(tool, function, description, *Field::root(free_text));
  }

  Status set_tool_choice(const Field& choice) {
    if (!choice) return {};
    if (choice.is_text()) {
      chat_.set("tool_choice", *choice.json(), choice);
      return {};
    }
    const std::string_view type = TROUPE_TRY(choice["type"].text());
    if (type == "function" || type == "custom") {
      chat_.set("tool_choice", choice_of(TROUPE_TRY(read_function_name(choice))), choice);
      chat_.blame("tool_choice.function", choice);
      return {};
    }
    if (type != "allowed_tools") return choice.not_supported("only function and custom tools can be called");
    Json allowed{{"mode", TROUPE_TRY(choice["mode"].text("auto"))}, {"tools", Json::array()}};
    const size_t count = TROUPE_TRY(choice["tools"].size());
    for (size_t index = 0; index < count; ++index) {
      const Field tool = choice["tools"].at(index);
      if (tool["name"]) allowed["tools"].push_back(choice_of(TROUPE_TRY(read_function_name(tool))));
    }
    chat_.set("tool_choice", {{"type", type}, {"allowed_tools", std::move(allowed)}}, choice);
    chat_.blame("tool_choice.allowed_tools", choice);
    return {};
  }

  Status set_format(const Field& format) {
    if (!format) return {};
    const std::string_view type = TROUPE_TRY(format["type"].text());
    Json translated{{"type", type}};
    if (type == "json_schema") translated["json_schema"] = *format.json();
    chat_.set("response_format", std::move(translated), format);
    chat_.blame("response_format.json_schema", format);
    return {};
  }

  Json settings(const ServedModel& model) {
    Json settings{{"model", model.name},
                  {"instructions", nullptr},
                  {"max_output_tokens", nullptr},
                  {"metadata", Json::object()},
                  {"parallel_tool_calls", true},
                  {"prompt_cache_key", nullptr},
                  {"reasoning", nullptr},
                  {"temperature", 1},
                  {"text", {{"format", {{"type", "text"}}}}},
                  {"tool_choice", "auto"},
                  {"top_p", 1},
                  {"store", false},
                  {"tools", nullptr}};
    for (auto& [name, value] : settings.get_ref<Json::object_t&>()) {
      if (const Field given = body_[name]; given && name != "tools") value = *given.json();
    }
    settings["tools"] = std::move(echoed_tools_);
    return settings;
  }

  const Field& body_;
  TranslatedChat chat_;
  ToolsByFunction tools_;
  Json::array_t echoed_tools_;
};

}  // namespace

Result<Order> read_request(const Field& body, const openai::RequestContext& context) {
  return RequestReader(body).read(context);
}

}  // namespace troupe::responses
