// A request from its start to its final event. Its choices' messages are in request_journey.cpp.

#include "actors/router/request_actor.hpp"

#include <xxhash.h>

#include "actors/wire.hpp"

namespace troupe {
namespace {

static_assert(static_cast<int>(msg::Generated::End::LENGTH) == static_cast<int>(TokenEnd::length));

// How stale a live trace's token count may get.
constexpr int64_t tokens_between_traces = 32;

uint64_t session_of(const GenerationRequest& request) {
  if (request.affinity_key.empty()) return 0;
  const uint64_t tenant = XXH3_64bits(request.tenant.data(), request.tenant.size());
  return XXH3_64bits_withSeed(request.affinity_key.data(), request.affinity_key.size(), tenant);
}

}  // namespace

RequestActor::RequestActor(caf::actor_config& config, RequestParts parts)
    : Actor(config),
      parts_(std::move(parts)),
      root_key_(root_key(parts_.model_key, parts_.request.tenant, parts_.request.cache_salt)),
      assembler_(*parts_.tokenizer, parts_.request),
      trace_{.id = parts_.request.id, .router = parts_.router_id, .tenant = parts_.request.tenant} {}

caf::message_handler RequestActor::start() {
  set_exit_handler([this](const caf::exit_msg&) { guarded([this] { end(msg::Trace::State::CANCELLED, {}); }); });
  const GenerationRequest& request = parts_.request;
  for (int32_t index = 0; index < request.choices(); ++index) {
    const std::vector<TokenId>& prompt = request.prompts[index / request.choices_per_prompt];
    choices_.emplace_back(*this, index, JourneySpec{prompt, request.max_tokens, root_key_, session_of(request)});
    // A prompt's other choices wait for its first, and then find the prompt cached.
    if (index % request.choices_per_prompt == 0) trace_.usage.prompt_tokens += std::ssize(prompt);
  }
  choices_.front().journey.place(Urgency::fresh);
  trace_.divergence = parts_.conversations->divergence_of(parts_.request);
  return {on<msg::ToRequest>([this](const auto& packet) { receive(packet); }),
          [this](const Packet<msg::Placed>& packet, const std::vector<caf::actor>& handles) {
            guarded([&] { placed(*packet, handles); });
          }};
}

void RequestActor::accept() {
  if (!std::exchange(accepted_, true)) events_.emplace_back(event::Accepted{});
}

void RequestActor::settle() {
  // The trace goes first, so that it is there when a client has its reply.
  if (std::exchange(trace_.changed, false)) {
    tell<msg::ToRouter>(parts_.router, [&](auto message) { trace_.write(message.initTrace()); });
  }
  if (!events_.empty()) parts_.sink(std::exchange(events_, {}));
}

// A worker that ends in mid-transfer never lets go of this actor.
void RequestActor::on_exit() {
  peers_.clear();
  parts_.router = nullptr;
}

void RequestActor::take_tokens(Choice& choice, msg::Generated::Reader generated) {
  const bool is_first = choice.journey.generated().empty();
  const int64_t traces_due = trace_.usage.completion_tokens / tokens_between_traces;
  const auto tokens = generated.getTokens();
  trace_.usage.drafted_tokens += generated.getDrafted();
  for (unsigned i = 0; i < tokens.size() && !assembler_.finished(choice.index); ++i) {
    if (std::cmp_less(i, generated.getAccepted())) ++trace_.usage.accepted_tokens;
    const auto end = i + 1 == tokens.size() ? static_cast<TokenEnd>(generated.getEnd()) : TokenEnd::none;
    assembler_.add_token(choice.index, wire::read(tokens[i]), end);
    choice.journey.add_token(tokens[i].getId());
  }
  std::vector<Event> events = assembler_.take_events();
  measure_tokens(choice, events);
  std::ranges::move(events, std::back_inserter(events_));
  trace_.usage.completion_tokens = assembler_.completion_tokens();
  trace_.usage.reasoning_tokens = assembler_.reasoning_tokens();
  trace_.changed = trace_.changed || trace_.usage.completion_tokens / tokens_between_traces > traces_due;
  if (is_first) first_token(choice);
  if (!assembler_.finished(choice.index)) return;

  generated.getEnd() == msg::Generated::End::NONE ? choice.journey.cut_short() : choice.journey.end();
  if (assembler_.all_finished()) end(msg::Trace::State::COMPLETED, event::Completed{trace_.usage});
}

void RequestActor::measure_tokens(Choice& choice, std::span<const Event> events) {
  const Time now = Clock::now();
  const std::optional<Time> before = std::exchange(choice.last_tokens_at, now);
  parts_.measures->add_tokens(assembler_.completion_tokens() - trace_.usage.completion_tokens,
                              before ? std::optional(now - *before) : std::nullopt);
  for (const Event& event : events) {
    if (const auto* finished = std::get_if<event::ChoiceFinished>(&event))
      parts_.measures->add_finish(finished->reason);
  }
}

void RequestActor::first_token(Choice& choice) {
  const int32_t siblings = parts_.request.choices_per_prompt;
  if (choice.index % siblings != 0) return;
  trace_.reused += choice.journey.reused();
  trace_.usage.cached_tokens = trace_.reused.total();
  trace_.note("first token", choice.journey.decode().worker_id);
  if (trace_.first_token == Duration::zero()) {
    times_.first_token = trace_.first_token = trace_.steps.back().at;
    parts_.measures->add_first_token(times_);
  }
  for (int32_t i = 1; i < siblings; ++i) choices_[choice.index + i].journey.place(Urgency::sibling);
}

void RequestActor::fail(const Error& error) {
  trace_.error = error.message;
  end(msg::Trace::State::FAILED, event::Failed{error});
}

void RequestActor::end(msg::Trace::State state, std::optional<Event> last_event) {
  if (trace_.state != msg::Trace::State::LIVE) return;
  for (Choice& choice : choices_) choice.journey.end();
  if (const std::span reply = choices_.front().journey.generated(); !reply.empty()) {
    parts_.conversations->remember(parts_.request, reply.first(assembler_.shown_tokens(0)));
  }
  trace_.state = state;
  trace_.note("ended");
  times_.ended = trace_.steps.back().at;
  if (state == msg::Trace::State::COMPLETED) {
    parts_.measures->add_completion(times_, trace_.usage, parts_.request.choices());
  }
  if (last_event) events_.push_back(std::move(*last_event));
  quit();
}

}  // namespace troupe
