#include "text/template_files.hpp"

#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "text/utf8_stream.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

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
  if (!is_valid_utf8(text)) return bad_input(path.string(), " is not UTF-8 text");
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

}  // namespace

Result<TemplateSources> read_template_sources(const fs::path& folder, const std::optional<fs::path>& override_file) {
  const fs::path own_file = override_file.value_or(folder / "chat_template.jinja");
  if (override_file || is_present(own_file)) {
    TemplateSources sources{own_file};
    sources.by_name["default"] = TROUPE_TRY(read_text(own_file));
    const fs::path for_tools = folder / "additional_chat_templates/tool_use.jinja";
    if (!override_file && is_present(for_tools)) sources.by_name["tool_use"] = TROUPE_TRY(read_text(for_tools));
    return sources;
  }
  for (const char* name : {"chat_template.json", "tokenizer_config.json"}) {
    TextByName templates = TROUPE_TRY(read_embedded_templates(folder / name));
    if (templates.contains("default")) return TemplateSources{folder / name, std::move(templates)};
    if (!templates.empty()) return bad_input((folder / name).string(), ": no chat template is named 'default'");
  }
  return not_found("the model in ", folder.string(), " has no chat template");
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

}  // namespace troupe
