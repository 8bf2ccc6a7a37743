#include "text/chat_template.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <system_error>

#include "text/jinja/template.hpp"
#include "text/jinja/value.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using jinja::Dict;
using jinja::Run;
using jinja::Str;
using jinja::Value;
using TextByName = std::map<std::string, std::string>;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  // A dangling link is a file to complain about, not a missing one.
  return fs::exists(fs::symlink_status(path, ignored));
}

Result<std::string> read_text(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return bad_input("cannot read ", path.string(), ": it is a folder");
  const std::ifstream file(path, std::ios::binary);
  if (!file) {
    const std::string cause = std::generic_category().message(errno);
    return bad_input("cannot read ", path.string(), ": ", cause);
  }
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::string text = std::move(bytes).str();
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  try {
    // Serialising is what checks the encoding.
    std::ignore = Json(text).dump();
  } catch (const Json::type_error&) {
    return bad_input(path.string(), " is not UTF-8 text");
  }
  return text;
}

// A missing file reads as an empty object. Unordered, because some of these files have huge objects.
Result<nlohmann::json> read_settings(const fs::path& path) {
  if (!is_present(path)) return nlohmann::json::object();
  auto settings = nlohmann::json::parse(TROUPE_TRY(read_text(path)), nullptr, false);
  if (!settings.is_object()) return bad_input(path.string(), " is not a JSON object");
  return settings;
}

const std::string* string_field(const nlohmann::json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() ? nullptr : found->get_ptr<const std::string*>();
}

void add_special_tokens(const nlohmann::json& settings, TextByName& tokens) {
  for (const auto& [name, token] : settings.items()) {
    const auto* text = token.is_object() ? string_field(token, "content") : token.get_ptr<const std::string*>();
    if (text != nullptr && name.ends_with("_token")) tokens[name] = *text;
  }
}

Result<TextByName> read_special_tokens(const fs::path& folder) {
  const auto config = TROUPE_TRY(read_settings(folder / "tokenizer_config.json"));
  const auto older = TROUPE_TRY(read_settings(folder / "special_tokens_map.json"));
  TextByName tokens;
  add_special_tokens(config, tokens);
  if (const auto extra = config.find("extra_special_tokens"); extra != config.end()) add_special_tokens(*extra, tokens);
  // As in transformers, the older file counts only beside an older config, and then it wins.
  if (!config.contains("added_tokens_decoder")) add_special_tokens(older, tokens);
  return tokens;
}

struct Sources {
  fs::path file;
  TextByName by_name;
};

Result<TextByName> read_embedded_templates(const fs::path& file) {
  const auto settings = TROUPE_TRY(read_settings(file));
  const auto found = settings.find("chat_template");
  if (found == settings.end() || found->is_null()) return TextByName();
  if (found->is_string()) return TextByName{{"default", found->get<std::string>()}};
  TextByName templates;
  for (const auto& entry : *found) {
    const std::string* name = string_field(entry, "name");
    const std::string* source = string_field(entry, "template");
    if (name == nullptr || source == nullptr) {
      return bad_input(file.string(), ": chat_template must be a string, or a list of names and templates");
    }
    templates[*name] = *source;
  }
  return templates;
}

Result<Sources> read_sources(const fs::path& folder, const std::optional<fs::path>& override_file) {
  const fs::path own_file = override_file.value_or(folder / "chat_template.jinja");
  if (override_file || is_present(own_file)) {
    Sources sources{own_file};
    sources.by_name["default"] = TROUPE_TRY(read_text(own_file));
    const fs::path for_tools = folder / "additional_chat_templates/tool_use.jinja";
    if (!override_file && is_present(for_tools)) sources.by_name["tool_use"] = TROUPE_TRY(read_text(for_tools));
    return sources;
  }
  for (const char* name : {"chat_template.json", "tokenizer_config.json"}) {
    TextByName templates = TROUPE_TRY(read_embedded_templates(folder / name));
    if (templates.contains("default")) return Sources{folder / name, std::move(templates)};
    if (!templates.empty()) return bad_input((folder / name).string(), ": no chat template is named 'default'");
  }
  return not_found("the model in ", folder.string(), " has no chat template");
}

Result<jinja::Template> parse_named(const Sources& sources, const std::string& name) {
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
  const Sources sources = TROUPE_TRY(read_sources(folder, override_file));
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
