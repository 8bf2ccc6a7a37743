#include "api/reply_assembler.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace troupe {
namespace {

using Kind = ReplyPiece::Kind;

}  // namespace

ReplyAssembler::ReplyAssembler(const Tokenizer& tokenizer, const GenerationRequest& request)
    : tokenizer_(&tokenizer),
      syntax_(request.syntax),
      wants_logprobs_(request.sampling.top_logprobs.has_value()),
      choices_(static_cast<size_t>(request.choices()),
               Choice{StopStrings(request.stop), request.starts_text && tokenizer.strips_leading_space()}) {
  if (syntax_ == nullptr) return;
  for (Choice& choice : choices_) choice.parser.emplace(syntax_);
}

void ReplyAssembler::add_token(int32_t choice, const SampledToken& token, TokenEnd end) {
  if (finished(choice)) return;
  Choice& state = choices_[choice];
  ++completion_tokens_;

  std::string text;
  if (end != TokenEnd::end_token) {
    if (wants_logprobs_) state.held_tokens.push_back({state.decoded_bytes, token});
    text = decode(state, token.token);
  }

  std::vector<ReplyPiece> pieces = parse(state, text, end);
  for (const ReplyPiece& piece : pieces) state.decoded_bytes += piece.kind == Kind::text ? piece.text.size() : 0;
  if (end != TokenEnd::end_token) state.unshown_token_ends.push_back(state.decoded_bytes);

  const auto stopped = [&] { return !state.stops.found().empty(); };
  for (ReplyPiece& piece : pieces) {
    if (!stopped()) deliver(choice, std::move(piece));
  }
  if (stopped() || end != TokenEnd::none) finish(choice, end);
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
  if (syntax_ != nullptr) {
    const auto markup = syntax_->token_texts.find(token);
    if (markup != syntax_->token_texts.end()) return choice.characters.finish() + markup->second;
  }
  std::string_view bytes = tokenizer_->is_control(token) ? std::string_view() : tokenizer_->token_bytes(token);
  if (!bytes.empty() && std::exchange(choice.may_drop_space, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  return choice.characters.push(bytes);
}

std::vector<ReplyPiece> ReplyAssembler::parse(Choice& choice, const std::string& text, TokenEnd end) {
  const std::string unfinished = end == TokenEnd::none ? "" : choice.characters.finish();
  if (!choice.parser) return {{Kind::text, text + unfinished}};
  ReplyParser& parser = *choice.parser;
  const bool was_reasoning = parser.in_reasoning();
  parser.push(text);
  if (was_reasoning || parser.in_reasoning()) ++reasoning_tokens_;
  if (end == TokenEnd::end_token || !parser.may_be_in_markup()) parser.push(unfinished);
  if (end == TokenEnd::end_token) parser.finish();
  return parser.take_pieces();
}

void ReplyAssembler::deliver(int32_t index, ReplyPiece piece) {
  Choice& choice = choices_[index];
  if (piece.kind == Kind::text) return release(index, choice.stops.push(piece.text), false);
  release(index, choice.stops.finish(), true);
  if (piece.kind == Kind::reasoning) {
    events_.emplace_back(event::Reasoning{index, std::move(piece.text)});
  } else if (piece.kind == Kind::arguments) {
    events_.emplace_back(event::CallArguments{index, choice.calls - 1, std::move(piece.text)});
  } else {
    std::string id = call_id(syntax_->format.ids, piece.text, syntax_->earlier_calls + choice.calls, random_hex(12));
    events_.emplace_back(event::CallStarted{index, choice.calls++, std::move(id), std::move(piece.text)});
  }
}

void ReplyAssembler::finish(int32_t index, TokenEnd end) {
  Choice& choice = choices_[index];
  choice.finished = true;
  event::ChoiceFinished last{index, choice.calls > 0 ? FinishReason::tool_calls : FinishReason::stop,
                             choice.stops.found()};
  if (last.stop_string.empty()) {
    release(index, choice.stops.finish(), true);
    // A client runs the calls of any reply that is not marked as cut.
    if (end == TokenEnd::length || (choice.parser && choice.parser->in_call())) last.reason = FinishReason::length;
  }
  events_.emplace_back(std::move(last));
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
