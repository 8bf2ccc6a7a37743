#include "text/chat_template.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "text/jinja/template.hpp"
#include "text/jinja/value.hpp"
#include "text/template_files.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using jinja::Dict;
using jinja::Run;
using jinja::Str;
using jinja::Value;

Result<jinja::Template> parse_named(const TemplateSources& sources, const std::string& name) {
  auto parsed = jinja::Template::parse(sources.by_name.at(name));
  if (!parsed) return parsed.error().within(concat("the ", name, " chat template of ", sources.file.string()));
  return parsed;
}

Str request_text(std::string_view text) {
  Run::admit_input(text.size());
  return Str(text, true);
}

Value request_scalar(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return jinja::HugeInteger{json.get<uint64_t>()};
  return json.is_number() ? Value(json.get<int64_t>()) : jinja::None{};
}

Value request_value(const Json& json) {
  if (json.is_string()) return request_text(json.get_ref<const std::string&>());
  const Run::Nesting nesting;
  Run::admit_input(0);
  if (json.is_array()) {
    jinja::List list;
    for (const Json& item : json) list.push_back(request_value(item));
    return Value(list).marked();
  }
  if (!json.is_object()) return request_scalar(json).marked();
  auto* dict = Run::make<Dict>();
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>())
    dict->set(request_text(key), request_value(item));
  return Value(dict).marked();
}

// Templates spell control tokens with the role, as in '<|' + message.role + '|>'.
bool is_known_role(const Json& role) {
  static constexpr auto roles =
      std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool", "function", "ipython"});
  return role.is_string() && std::ranges::count(roles, std::string_view(role.get_ref<const std::string&>())) > 0;
}

std::optional<Value> reasoning_of(const Json& message) {
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const auto found = message.find(name);
    if (found != message.end() && !found->is_null()) return request_value(*found);
  }
  return std::nullopt;
}

// Like transformers, drops null fields and offers the reasoning under both names that templates read.
Value message_value(const Json& message) {
  if (!message.is_object()) jinja::fail("each message must be an object");
  auto* dict = Run::make<Dict>();
  const std::optional<Value> reasoning = reasoning_of(message);
  if (reasoning) dict->set(request_text("thinking"), *reasoning);
  for (const auto& [key, item] : message.get_ref<const Json::object_t&>()) {
    if (item.is_null()) continue;
    const bool trusted = key == "role" && is_known_role(item);
    dict->set(request_text(key), trusted ? Str(item.get_ref<const std::string&>()) : request_value(item));
  }
  if (reasoning) dict->set(request_text("reasoning_content"), *reasoning);
  return Value(dict).marked();
}

bool is_given(const Json* json) {
  return json != nullptr && !json->is_null();
}

Status check(const ChatInput& input) {
  if (input.messages == nullptr || !input.messages->is_array())
    return bad_input("messages must be an array").about("messages");
  if (!is_given(input.variables)) return {};
  if (!input.variables->is_object() || input.variables->contains("messages") || input.variables->contains("tools")) {
    return bad_input("chat_template_kwargs must be an object that sets neither messages nor tools")
        .about("chat_template_kwargs");
  }
  return {};
}

void define_variables(const ChatInput& input, const TextByName& special_tokens, Dict& variables) {
  for (const auto& [name, text] : special_tokens) variables.set(Str(name), Str(text));
  jinja::List messages;
  for (const Json& message : *input.messages) messages.push_back(message_value(message));
  variables.set(Str("messages"), Value(messages).marked());
  variables.set(Str("tools"), is_given(input.tools) ? request_value(*input.tools) : jinja::None{});
  variables.set(Str("documents"), jinja::None{});
  variables.set(Str("add_generation_prompt"), input.add_generation_prompt);
  if (!is_given(input.variables)) return;
  for (const auto& [name, value] : input.variables->get_ref<const Json::object_t&>()) {
    variables.set(request_text(name), request_value(value));
  }
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Template usual;
  jinja::Template with_tools;
  TextByName special_tokens;
};

Result<ChatTemplate> ChatTemplate::load(const fs::path& folder, const std::optional<fs::path>& override_file) {
  const TemplateSources sources = TROUPE_TRY(read_template_sources(folder, override_file));
  const jinja::Template usual = TROUPE_TRY(parse_named(sources, "default"));
  Parts parts{usual, usual};
  if (sources.by_name.contains("tool_use")) parts.with_tools = TROUPE_TRY(parse_named(sources, "tool_use"));
  parts.special_tokens = TROUPE_TRY(read_special_tokens(folder));
  return ChatTemplate(std::make_shared<const Parts>(std::move(parts)));
}

Result<PromptText> ChatTemplate::render(const ChatInput& input) const {
  TROUPE_TRY(check(input));
  const jinja::Template& chosen = is_given(input.tools) ? parts_->with_tools : parts_->usual;
  auto prompt = chosen.render([&](Dict& variables) { define_variables(input, parts_->special_tokens, variables); });
  if (!prompt) return prompt.error().within("chat template");
  return prompt;
}

Result<std::optional<std::string>> read_end_token(const fs::path& folder) {
  const TextByName tokens = TROUPE_TRY(read_special_tokens(folder));
  const auto found = tokens.find("eos_token");
  return found == tokens.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace troupe
