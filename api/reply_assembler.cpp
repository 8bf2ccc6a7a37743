#include "api/reply_assembler.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace troupe {

ReplyAssembler::ReplyAssembler(const Tokenizer& tokenizer, const GenerationRequest& request)
    : tokenizer_(&tokenizer),
      wants_logprobs_(request.sampling.top_logprobs.has_value()),
      choices_(static_cast<size_t>(request.choices()),
               Choice{StopStrings(request.stop), request.starts_text && tokenizer.strips_leading_space()}) {}

void ReplyAssembler::add_token(int32_t choice, const SampledToken& token, TokenEnd end) {
  if (finished(choice)) return;
  Choice& state = choices_[choice];
  ++completion_tokens_;

  std::string text;
  if (end != TokenEnd::end_token) {
    if (wants_logprobs_) state.held_tokens.push_back({state.decoded_bytes, token});
    text = decode(state, token.token);
  }
  if (end != TokenEnd::none) text += state.characters.finish();
  state.decoded_bytes += text.size();
  if (end != TokenEnd::end_token) state.unshown_token_ends.push_back(state.decoded_bytes);

  StopStrings::Output output = state.stops.push(text);
  const bool ran_out = end != TokenEnd::none && !output.stopped;
  if (ran_out) output.text += state.stops.finish();
  release(choice, std::move(output.text), ran_out);

  if (!ran_out && !output.stopped) return;
  state.finished = true;
  const bool cut = ran_out && end == TokenEnd::length;
  events_.emplace_back(event::ChoiceFinished{choice, cut ? FinishReason::length : FinishReason::stop});
}

bool ReplyAssembler::finished(int32_t choice) const {
  TROUPE_ASSERT(choice >= 0 && choice < std::ssize(choices_));
  return choices_[choice].finished;
}

bool ReplyAssembler::all_finished() const {
  return std::ranges::all_of(choices_, &Choice::finished);
}

std::vector<Event> ReplyAssembler::take_events() {
  return std::exchange(events_, {});
}

std::string ReplyAssembler::decode(Choice& choice, TokenId token) const {
  std::string_view bytes = tokenizer_->is_control(token) ? std::string_view() : tokenizer_->token_bytes(token);
  if (!bytes.empty() && std::exchange(choice.may_drop_space, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  return choice.characters.push(bytes);
}

void ReplyAssembler::release(int32_t index, std::string text, bool with_every_token) {
  Choice& choice = choices_[index];
  choice.released_bytes += text.size();
  for (auto& ends = choice.unshown_token_ends; !ends.empty() && ends.front() <= choice.released_bytes;
       ends.pop_front()) {
    ++choice.shown_tokens;
  }
  event::Text released{index, std::move(text)};
  auto& held = choice.held_tokens;
  for (; !held.empty() && (with_every_token || held.front().text_offset < choice.released_bytes); held.pop_front()) {
    released.tokens.push_back(std::move(held.front().token));
  }
  if (released.text.empty() && released.tokens.empty()) return;

  auto* last = events_.empty() ? nullptr : std::get_if<event::Text>(&events_.back());
  if (last != nullptr && last->choice == index) {
    last->text += released.text;
    std::ranges::move(released.tokens, std::back_inserter(last->tokens));
  } else {
    events_.emplace_back(std::move(released));
  }
}

}  // namespace troupe
