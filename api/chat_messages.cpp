#include "api/chat_messages.hpp"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

namespace troupe {
namespace {

// Keeps the keys of a message, a tool call or a function few enough for linear search.
constexpr size_t max_keys = 64;

// The object without its nulls, which templates would take for values. The key `replaced` keeps only its place.
Result<Json> copy_object(const Field& object, std::string_view replaced) {
  if (!object.is_object()) return object.invalid("must be an object");
  Json::object_t copy;
  copy.reserve(TROUPE_TRY(object.members(max_keys)).size() + 1);
  for (const auto& [key, value] : object.json()->get_ref<const Json::object_t&>()) {
    if (key == replaced || !value.is_null()) copy.emplace_back(key, key == replaced ? Json() : value);
  }
  return Json(std::move(copy));
}

Result<std::string_view> read_role(const Field& role) {
  const std::string_view name = TROUPE_TRY(role.text());
  if (name == "developer") return "system";
  if (name == "system" || name == "user" || name == "assistant" || name == "tool") return name;
  return role.invalid("must be system, developer, user, assistant or tool");
}

Result<std::string> read_content(const Field& content) {
  if (!content || content.is_text()) return std::string(TROUPE_TRY(content.text("")));
  if (!content.is_list()) return content.invalid("must be a string or a list of parts");
  std::string text;
  const size_t parts = TROUPE_TRY(content.size());
  for (size_t index = 0; index < parts; ++index) {
    const Field part = content.at(index);
    const std::string_view type = TROUPE_TRY(part["type"].text({}, max_word_bytes));
    if (type != "text" && type != "refusal") return part.not_supported(concat("only text is read, not ", type));
    if (index > 0) text += '\n';
    text += TROUPE_TRY(part[type].text());
  }
  return text;
}

class MessageReader {
 public:
  Result<Json> read_message(const Field& message) {
    Json result = TROUPE_TRY(copy_object(message, "content"));
    result["role"] = TROUPE_TRY(read_role(message["role"]));
    result["content"] = TROUPE_TRY(read_content(message["content"]));
    if (message["audio"]) return message["audio"].not_supported();
    if (message["function_call"]) return message["function_call"].not_supported("use tool_calls");
    if (message["reasoning"].is_text() && !message["reasoning_content"]) {
      result["reasoning_content"] = *message["reasoning"].json();
    }
    const Field calls = message["tool_calls"];
    const size_t call_count = TROUPE_TRY(calls.size());
    if (call_count > 0 && result["role"] != "assistant") return calls.invalid("belongs in an assistant message");
    // Templates ask whether the key is there, not whether the list is empty.
    if (call_count == 0) result.erase("tool_calls");
    for (size_t index = 0; index < call_count; ++index) {
      result["tool_calls"][index] = TROUPE_TRY(read_tool_call(calls.at(index)));
    }
    return result;
  }

 private:
  Result<Json> read_tool_call(const Field& call) {
    Json result = TROUPE_TRY(copy_object(call, "function"));
    if (call["type"].is_other_than({R"("function")"})) return call["type"].not_supported("it must be function");
    const Field function = call["function"];
    result["function"] = TROUPE_TRY(copy_object(function, "arguments"));
    TROUPE_TRY(function["name"].text());
    TROUPE_TRY(call["id"].text(""));
    result["function"]["arguments"] = TROUPE_TRY(read_arguments(function["arguments"]));
    return result;
  }

  // OpenAI sends arguments as JSON text, and transformers' templates expect the object. Other text stays as it is,
  // since a reply that was cut short comes back as history too.
  Result<Json> read_arguments(const Field& arguments) {
    if (arguments.is_object()) return *arguments.json();
    const std::string_view text = TROUPE_TRY(arguments.text(""));
    if (text.empty()) return Json::object();
    auto parsed = parse_json(text, values_left_);
    if (parsed && parsed->is_object()) return parsed;
    if (!parsed && values_left_ == 0) return arguments.invalid(parsed.error().message);
    return Json(text);
  }

  size_t values_left_ = max_json_values;
};

}  // namespace

Result<Json> read_chat_messages(const Field& body) {
  if (const Field field = body["continue_final_message"]; field.is_other_than({"false"})) return field.not_supported();
  const Field messages = body["messages"];
  const size_t count = TROUPE_TRY(messages.size());
  if (count == 0) return messages.invalid("must be a list of at least one message");
  MessageReader reader;
  Json result = Json::array();
  for (size_t index = 0; index < count; ++index) result.push_back(TROUPE_TRY(reader.read_message(messages.at(index))));
  return result;
}

void restore_argument_text(const Field& given, Json& messages) {
  for (size_t index = 0; index < messages.size(); ++index) {
    const Field calls = given.at(index)["tool_calls"];
    for (size_t call = 0; call < *calls.size(); ++call) {
      const Field arguments = calls.at(call)["function"]["arguments"];
      if (arguments.is_text()) messages[index]["tool_calls"][call]["function"]["arguments"] = *arguments.json();
    }
  }
}

}  // namespace troupe
