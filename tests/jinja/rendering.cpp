#include "tests/jinja/rendering.hpp"

#include <nlohmann/json.hpp>

#include "tests/support/files.hpp"

namespace troupe::test {

Result<ChatTemplate> load_source(std::string_view source, std::string_view tokenizer_config) {
  const TempFolder folder;
  write_file(folder.path() / "chat_template.jinja", source);
  write_file(folder.path() / "tokenizer_config.json", tokenizer_config);
  return ChatTemplate::load(folder.path());
}

Result<PromptText> render(const ChatTemplate& chat_template, std::string_view input) {
  auto given = nlohmann::ordered_json::parse(input);
  given.emplace("messages", nlohmann::ordered_json::array());
  const auto field = [&](const char* name) { return given.contains(name) ? &given.at(name) : nullptr; };
  return chat_template.render(
      {field("messages"), field("tools"), field("variables"), given.value("add_generation_prompt", true)});
}

Result<PromptText> render_source(std::string_view source, std::string_view input) {
  return render(TROUPE_TRY(load_source(source)), input);
}

std::string with_marks(const PromptText& prompt) {
  std::string shown;
  size_t copied = 0;
  for (const auto [begin, end] : prompt.from_request) {
    TROUPE_ASSERT(copied <= begin && begin < end && end <= prompt.text.size());
    shown += prompt.text.substr(copied, begin - copied) + "‹" + prompt.text.substr(begin, end - begin) + "›";
    copied = end;
  }
  return shown + prompt.text.substr(copied);
}

}  // namespace troupe::test
