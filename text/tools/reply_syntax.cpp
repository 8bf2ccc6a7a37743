#include "text/tools/reply_syntax.hpp"

#include <algorithm>

#include "text/tokenizer.hpp"

namespace troupe {
namespace {

void mark_control_tokens(std::string& markup, const Tokenizer& tokenizer, std::map<TokenId, std::string>& marks) {
  const auto tokens = tokenizer.encode(markup);
  if (!tokens) return;
  for (const TokenId token : *tokens) {
    const std::string_view spelling = tokenizer.token_bytes(token);
    const size_t at = markup.find(spelling);
    if (!tokenizer.is_control(token) || spelling.empty() || at == std::string::npos) continue;
    const size_t unused = ReplySyntax::first_mark + marks.size();
    if (!marks.contains(token) && unused > UINT8_MAX) continue;
    markup.replace(at, spelling.size(), marks.try_emplace(token, 1, static_cast<char>(unused)).first->second);
  }
}

}  // namespace

ReplySyntax::ReplySyntax(const ReplyPlan& plan, const Tokenizer* tokenizer)
    : reasoning_is_open(plan.reasoning_is_open),
      reasoning_is_padded(plan.reasoning_is_padded),
      calls_follow_text(!plan.answer),
      earlier_calls(plan.earlier_calls) {
  if (plan.reasoning != nullptr) reasoning = *plan.reasoning;
  if (plan.may_call()) format = *plan.format;
  if (tokenizer != nullptr) {
    std::vector markup{&format.trigger,     &format.section_open,  &format.call_open, &format.name_close,
                       &format.call_close,  &format.section_close, &format.key_open,  &format.key_close,
                       &format.value_close, &format.id_open};
    if (reasoning) markup.insert(markup.end(), {&reasoning->open, &reasoning->close});
    for (std::string* text : markup) mark_control_tokens(*text, *tokenizer, token_texts);
    for (const std::string& name : format.ignored_tokens) {
      if (const auto token = tokenizer->find(name)) token_texts.try_emplace(*token);
    }
  }
  if (!plan.may_call()) return;

  triggers = call_triggers(format, plan.tools);
  std::ranges::sort(triggers, {}, &CallTrigger::text);
  if (format.arguments != ArgumentStyle::tagged) return;
  for (const Tool& tool : plan.tools) {
    for (const ToolParameter& parameter : tool.parameters) value_types[tool.name][parameter.name] = parameter.types;
  }
}

}  // namespace troupe
