#include "api/chat_prompt.hpp"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "api/chat_messages.hpp"
#include "api/chat_tools.hpp"
#include "text/tools/history.hpp"
#include "text/tools/typescript.hpp"

namespace troupe {
namespace {

constexpr size_t max_variables = 64;

// `chat_template_kwargs`, and what `reasoning_effort` means to templates, which have two names for their switch.
Result<Json> read_variables(const Field& body) {
  const Field given = body["chat_template_kwargs"];
  TROUPE_TRY(given.members(max_variables));
  Json variables = given ? *given.json() : Json::object();
  const std::string_view effort = TROUPE_TRY(body["reasoning_effort"].text("", max_word_bytes));
  if (effort.empty()) return variables;
  if (effort != "none") variables.emplace("reasoning_effort", effort);
  if (given["enable_thinking"] || given["thinking"]) return variables;
  for (const char* name : {"enable_thinking", "thinking"}) variables[name] = effort != "none";
  return variables;
}

Result<PromptText> render(const Field& body, const ChatTemplate& chat_template, const Json& messages, const Json* tools,
                          const Json& variables) {
  const bool opens_reply = TROUPE_TRY(body["add_generation_prompt"].boolean(true));
  return chat_template.render(
      {.messages = &messages, .tools = tools, .variables = &variables, .add_generation_prompt = opens_reply});
}

// Null for an empty list too.
Result<const Json*> offered_tools(const Field& body) {
  const size_t count = TROUPE_TRY(body["tools"].size());
  return count > 0 ? body["tools"].json() : nullptr;
}

Result<PromptText> render_with_tools(const Field& body, const ChatTemplate& chat_template, const ChatDialect& dialect,
                                     const Json& messages, ToolChoice choice) {
  Json variables = TROUPE_TRY(read_variables(body));
  const Json* offered = TROUPE_TRY(offered_tools(body));
  const auto declared_here = [&](const Json* tools) {
    const std::string declaration = choice == ToolChoice::none ? "" : declare_tools(*offered, *dialect.format);
    return render(body, chat_template, fit_turns(messages, dialect, declaration), tools, variables);
  };
  const auto declared_by_template = [&] {
    const Json turns = fit_turns(messages, dialect, "");
    if (!dialect.wants_typescript) return render(body, chat_template, turns, offered, variables);
    const Json sorted = with_sorted_keys(*offered);
    if (const auto declarations = typescript_declarations(sorted)) variables.emplace("tools_ts_str", *declarations);
    return render(body, chat_template, turns, &sorted, variables);
  };
  auto prompt = offered != nullptr && dialect.declares_tools ? declared_by_template() : declared_here(nullptr);
  if (prompt) return prompt;
  // Some templates fail on schemas that their authors did not foresee, and some without a list of tools.
  const Json no_tools = Json::array();
  auto second_try = declared_here(&no_tools);
  return second_try ? std::move(second_try) : std::move(prompt);
}

// Only the template's own text counts, and not a message that happens to end the prompt.
bool ends_with_markup(const PromptText& prompt, std::string_view markup) {
  const std::string_view own =
      std::string_view(prompt.text).substr(prompt.from_request.empty() ? 0 : prompt.from_request.back().end);
  return own.substr(0, own.find_last_not_of(" \n") + 1).ends_with(markup);
}

void plan_reasoning(const ChatDialect& dialect, bool is_unwanted, ChatPrompt& prompt) {
  const ReasoningFormat* format = dialect.reasoning;
  if (format == nullptr || ends_with_markup(prompt.text, format->close)) return;
  const bool is_open = ends_with_markup(prompt.text, format->open);
  if (is_unwanted && !dialect.switches_reasoning) {
    // As templates with a switch do it.
    const char* gap = dialect.pads_reasoning ? "\n\n" : "";
    prompt.text.text += concat(is_open ? "" : format->open + gap, format->close, gap);
    return;
  }
  prompt.plan.reasoning = format;
  prompt.plan.reasoning_is_open = is_open;
  prompt.plan.reasoning_is_padded = dialect.pads_reasoning;
}

}  // namespace

Result<ChatPrompt> make_chat_prompt(const Field& body, Json& messages, const ChatTemplate& chat_template,
                                    const ChatDialect& dialect) {
  ChatPrompt prompt;
  ReplyPlan& plan = prompt.plan;
  TROUPE_TRY(read_tools(body, plan));
  plan.parallel = plan.parallel && dialect.takes_parallel_calls;
  plan.answer = TROUPE_TRY(read_response_format(body));
  plan.earlier_calls = fit_calls(messages, dialect);
  // A model that was told of tools must be kept from calling them too.
  if (!plan.tools.empty() && (dialect.declares_tools || plan.choice != ToolChoice::none)) plan.format = dialect.format;

  prompt.text = TROUPE_TRY(render_with_tools(body, chat_template, dialect, messages, plan.choice));
  const bool refuses_reasoning = *body["reasoning_effort"].text("") == "none";
  plan_reasoning(dialect, refuses_reasoning && *body["add_generation_prompt"].boolean(true), prompt);
  return prompt;
}

Result<PromptText> render_chat_request(std::string_view request_json, const ChatTemplate& chat_template,
                                       const ChatDialect* dialect) {
  const Json request = TROUPE_TRY(parse_json(request_json));
  const Field body = TROUPE_TRY(Field::root(request));
  Json messages = TROUPE_TRY(read_chat_messages(body));
  if (dialect != nullptr) return TROUPE_TRY(make_chat_prompt(body, messages, chat_template, *dialect)).text;
  const Json variables = TROUPE_TRY(read_variables(body));
  const Json* tools = TROUPE_TRY(offered_tools(body));
  auto prompt = render(body, chat_template, messages, tools, variables);
  if (prompt) return prompt;
  // Some templates take arguments only as text.
  restore_argument_text(body["messages"], messages);
  auto second_try = render(body, chat_template, messages, tools, variables);
  return second_try ? std::move(second_try) : std::move(prompt);
}

}  // namespace troupe
