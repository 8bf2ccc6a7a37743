// One choice's way through the workers. Hand-off, drain and failover are one mechanism: the choice is started again
// from its tokens so far, with KV from a source if there is one. schema/serving.capnp gives the order of messages.

#include <xxhash.h>

#include "actors/router/request_actor.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

// A request that kills its workers must not go on to kill them all.
constexpr int32_t most_losses_without_a_token = 2;

uint64_t hash_of(const auto& values, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(values.data(), std::span(values).size_bytes(), seed);
}

}  // namespace

void RequestActor::place(Choice& choice, msg::Place::Urgency urgency) {
  const GenerationRequest& request = parts_.request;
  choice.stage = Stage::placing;
  choice.decode = {.sequence = random_u64()};
  choice.must_leave = false;
  choice_of_[choice.decode.sequence] = choice.index;

  const std::vector<TokenId> tokens = tokens_of(choice);
  std::vector<Digest> keys;
  extend_keys(root_key_, std::span(tokens).first(tokens.size() - 1), keys);
  tell<msg::ToRouter>(parts_.router, [&](msg::ToRouter::Builder message) {
    auto out = message.initPlace();
    out.setSequence(choice.decode.sequence);
    out.setUrgency(urgency);
    out.setKeys(wire::data(keys));
    out.setTokens(static_cast<int32_t>(tokens.size()));
    out.setReplyTokens(request.max_tokens - static_cast<int32_t>(choice.generated.size()));
    out.setPromptHash(hash_of(tokens));
    if (!request.affinity_key.empty()) out.setSession(hash_of(request.affinity_key, hash_of(request.tenant)));
    out.setHasSource(choice.offer.has_value());
  });
}

void RequestActor::placed(msg::Placed::Reader placement, const caf::actor& decode, const caf::actor& prefill) {
  Choice& choice = choices_[choice_of_.at(placement.getSequence())];
  if (choice.stage != Stage::placing) return;
  choice.decode = {decode, placement.getDecode(), placement.getSequence()};
  if (prefill) choice.source = {prefill, placement.getPrefill(), placement.getSequence()};
  choice.token_limit = static_cast<int32_t>(
      std::min<int64_t>(std::ssize(prompt_of(choice)) + parts_.request.max_tokens, placement.getContextTokens()));
  watch(decode);
  watch(prefill);
  if (choice.index == 0) trace_.decode = choice.decode.worker_id;
  trace_.note("placed", choice.decode.worker_id);

  choice.stage = choice.source.worker ? Stage::reserving : Stage::generating;
  start_on(choice.decode, choice, choice.source.worker ? msg::Start::Mode::RECEIVE : msg::Start::Mode::GENERATE);

  if (std::exchange(accepted_, true)) return;
  events_.emplace_back(event::Accepted{});
  const size_t stride = parts_.request.choices_per_prompt;
  for (size_t i = stride; i < choices_.size(); i += stride) place(choices_[i], msg::Place::Urgency::SIBLING);
}

void RequestActor::start_on(const Seat& seat, const Choice& choice, msg::Start::Mode mode) {
  const GenerationRequest& request = parts_.request;
  order(seat, [&](msg::ToWorker::Builder message) {
    auto out = message.initStart();
    out.setRequestId(request.id);
    out.setMode(mode);
    out.setTokens(wire::array(tokens_of(choice)));
    out.setPromptTokens(static_cast<int32_t>(prompt_of(choice).size()));
    out.setTokenLimit(choice.token_limit);
    out.setIgnoreEos(request.ignore_eos);
    out.setRootKey(wire::data(root_key_));
    wire::write(out.initSampling(), request.sampling);
    out.getSampling().setSeed(request.sampling.seed + (choice.index % request.choices_per_prompt));
  });
}

// A message about a sequence that the choice has left matches no seat, so a worker's late output is ignored.
void RequestActor::receive(const Packet<msg::ToRequest>& packet) {
  const SequenceId sequence = (*packet).getSequence();
  const auto known = choice_of_.find(sequence);
  if (known == choice_of_.end()) return;
  Choice& choice = choices_[known->second];
  const caf::actor from = sender();
  if (sequence == choice.decode.sequence && (from == choice.decode.worker || from == parts_.router)) {
    from_decode(choice, packet);
  } else if (sequence == choice.source.sequence && from == choice.source.worker) {
    from_source(choice, packet);
  }
}

void RequestActor::from_decode(Choice& choice, const Packet<msg::ToRequest>& packet) {
  const auto message = *packet;
  if (message.isGenerated()) {
    take_tokens(choice, message.getGenerated());
  } else if (message.isRefused()) {
    fail(wire::read(message.getRefused()));
  } else if (message.isAdmitted()) {
    choice.held_by_decode = message.getAdmitted();
    trace_.note("admitted", choice.decode.worker_id, choice.held_by_decode);
    if (choice.stage == Stage::reserving) return reserved(choice);
    choice.cached_tokens = std::min(choice.cached_tokens, choice.held_by_decode);
  } else if (message.isPulled()) {
    if (!message.getPulled() || !choice.source.worker) return end_hand_off(choice, false);
    choice.stage = Stage::confirming;
    order(choice.source, [](auto out) { out.setRelease(); });
  } else if (message.isEvacuate()) {
    choice.must_leave = true;
    if (choice.stage == Stage::generating) order(choice.decode, [](auto out) { out.setYield(); });
  } else if (message.isOffered()) {
    ++trace_.moves;
    trace_.note("leaving", choice.decode.worker_id, message.getOffered().getTokens());
    choice.source = choice.decode;
    choice.offer = packet;
    if (message.getOffered().getTokens() == 0) drop_source(choice);
    leave_decode(choice);
    place(choice, msg::Place::Urgency::RESUMED);
  }
}

void RequestActor::from_source(Choice& choice, const Packet<msg::ToRequest>& packet) {
  const auto message = *packet;
  if (message.isAdmitted()) {
    choice.cached_tokens = std::min(choice.cached_tokens, message.getAdmitted());
    if (choice.index == 0) trace_.prefill = choice.source.worker_id;
    trace_.note("prefilling", choice.source.worker_id, message.getAdmitted());
  } else if (message.isOffered()) {
    choice.offer = packet;
    pull(choice);
  } else if (message.isReleased()) {
    end_hand_off(choice, message.getReleased());
  } else if (message.isRefused()) {
    end_hand_off(choice, false);
  }
}

// Decode reserves its blocks before prefill starts, so that a lease never has to outlast decode's queue.
void RequestActor::reserved(Choice& choice) {
  if (!choice.source.worker) return end_hand_off(choice, false);
  if (choice.offer) return pull(choice);
  choice.stage = Stage::prefilling;
  start_on(choice.source, choice, msg::Start::Mode::PREFILL);
}

void RequestActor::pull(Choice& choice) {
  const auto offer = (**choice.offer).getOffered();
  trace_.note("offered", choice.source.worker_id, offer.getTokens());
  if (offer.getTokens() <= choice.held_by_decode) return end_hand_off(choice, true);
  choice.stage = Stage::pulling;
  order(choice.decode, [&](auto out) { out.setPull(offer); });
}

void RequestActor::end_hand_off(Choice& choice, bool trusted) {
  const int64_t prompt_tokens = std::ssize(prompt_of(choice));
  if (trusted) {
    const int64_t offered = (**choice.offer).getOffered().getTokens();
    trace_.pulled_tokens += std::max<int64_t>(0, std::min(offered, prompt_tokens) - choice.held_by_decode);
    trace_.note("pulled", choice.decode.worker_id, std::max<int64_t>(0, offered - choice.held_by_decode));
  } else {
    const int64_t missing = prompt_tokens + std::ssize(choice.generated) - 1 - choice.held_by_decode;
    choice.cached_tokens = std::min(choice.cached_tokens, choice.held_by_decode);
    trace_.recomputed_tokens += missing;
    trace_.note("recomputing", choice.decode.worker_id, missing);
  }
  drop_source(choice);
  choice.stage = Stage::generating;
  order(choice.decode, [&](auto out) { out.setResume(trusted); });
  if (choice.must_leave) order(choice.decode, [](auto out) { out.setYield(); });
}

void RequestActor::lost(const caf::actor_addr& worker) {
  // The router must know before it is asked for a new place, and its own notice may still be on the way.
  send(parts_.router, caf::down_msg{worker, caf::none});
  for (Choice& choice : choices_) {
    if (choice.decode.worker && choice.decode.worker == worker) {
      trace_.note("lost", choice.decode.worker_id);
      if (++choice.losses > most_losses_without_a_token) {
        return fail(unavailable(choice.losses, " workers in a row were lost while serving this request"));
      }
      ++trace_.failovers;
      drop_source(choice);
      leave_decode(choice);
      place(choice, msg::Place::Urgency::RESUMED);
    } else if (choice.source.worker && choice.source.worker == worker) {
      ++choice.losses;
      trace_.note("lost", choice.source.worker_id);
      drop_source(choice);
      // A pull must end by itself first: it may still be writing.
      if (choice.stage == Stage::prefilling || choice.stage == Stage::confirming) end_hand_off(choice, false);
    }
  }
}

void RequestActor::leave_decode(Choice& choice) {
  const SequenceId sequence = std::exchange(choice.decode, {}).sequence;
  tell<msg::ToRouter>(parts_.router, [&](auto message) { message.setFinished(sequence); });
}

void RequestActor::drop_source(Choice& choice) {
  if (choice.source.worker && choice.stage != Stage::confirming)
    order(choice.source, [](auto out) { out.setCancel(); });
  choice.source = {};
  choice.offer.reset();
}

void RequestActor::order(const Seat& seat, const std::function<void(msg::ToWorker::Builder)>& fill) {
  tell<msg::ToWorker>(seat.worker, [&](msg::ToWorker::Builder message) {
    message.setSequence(seat.sequence);
    fill(message);
  });
}

}  // namespace troupe
