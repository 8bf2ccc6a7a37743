// Between a choice's journey and the messages of its router and workers.

#include <algorithm>
#include <array>

#include "actors/router/request_actor.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

constexpr std::array milestone_names{"placed", "admitted",    "prefilling", "fetched", "missed",
                                     "pulled", "recomputing", "leaving",    "lost"};
static_assert(milestone_names.size() == static_cast<size_t>(Milestone::lost) + 1);

SeatOffer read_offer(const Packet<msg::ToRequest>& packet) {
  const auto offer = (*packet).getOffered();
  return {offer.getTokens(), offer.getDiskTokens(), offer.getMore(), offer.getChecksums().size() > 0, packet};
}

}  // namespace

SequenceId RequestActor::Choice::new_sequence() {
  const SequenceId id = random_u64();
  actor.choice_of_[id] = index;
  return id;
}

void RequestActor::Choice::ask_for_place(Demand demand, Urgency urgency) {
  actor.tell<msg::ToRouter>(actor.parts_.router, [&](msg::ToRouter::Builder message) {
    auto out = message.initPlace();
    out.setSequence(demand.id);
    out.setUrgency(static_cast<msg::Place::Urgency>(urgency));
    out.setKeys(wire::data(demand.keys));
    out.setTokens(demand.tokens);
    out.setReplyTokens(demand.reply_tokens);
    out.setPromptHash(demand.prompt_hash);
    out.setSession(demand.session);
    out.setHasSource(demand.has_source);
  });
}

void RequestActor::Choice::give_up_place(SequenceId id) {
  actor.tell<msg::ToRouter>(actor.parts_.router, [&](auto message) { message.setFinished(id); });
}

void RequestActor::Choice::tell(const Seat& seat, const std::function<void(msg::ToWorker::Builder)>& fill) {
  actor.tell<msg::ToWorker>(actor.peers_[seat.peer], [&](msg::ToWorker::Builder message) {
    message.setSequence(seat.sequence);
    fill(message);
  });
}

void RequestActor::Choice::start(const Seat& seat, SeatStart sequence) {
  const GenerationRequest& request = actor.parts_.request;
  tell(seat, [&](msg::ToWorker::Builder message) {
    auto out = message.initStart();
    out.setRequestId(request.id);
    out.setGenerates(sequence.generates);
    out.setAwaitsKv(sequence.awaits_kv);
    out.setOfferFrom(sequence.offer_from);
    out.setTokens(wire::array(sequence.tokens));
    out.setPromptTokens(static_cast<int32_t>(journey.prompt().size()));
    out.setTokenLimit(sequence.token_limit);
    out.setIgnoreEos(request.ignore_eos);
    out.setRootKey(wire::data(actor.root_key_));
    out.setTenant(tenant_tag(request.tenant));
    if (out.getGenerates()) out.setGrammar(wire::data(request.grammar));
    wire::write(out.initSampling(), request.sampling);
    out.getSampling().setSeed(request.sampling.seed + (index % request.choices_per_prompt));
  });
}

void RequestActor::Choice::order(const Seat& seat, SeatOrder what) {
  tell(seat, [&](msg::ToWorker::Builder out) {
    switch (what) {
      case SeatOrder::cancel:
        return out.setCancel();
      case SeatOrder::resume:
        return out.setResume();
      case SeatOrder::yield:
        return out.setYield();
      case SeatOrder::release:
        return out.setRelease();
      case SeatOrder::keep:
      case SeatOrder::discard:
        return out.setKeep(what == SeatOrder::keep);
    }
  });
}

void RequestActor::Choice::lend(const Seat& holder, int32_t first_block, std::span<const Digest> keys) {
  tell(holder, [&](msg::ToWorker::Builder message) {
    message.initLend().setFirstBlock(first_block);
    message.getLend().setKeys(wire::data(keys));
    message.getLend().setRequestId(actor.parts_.request.id);
  });
}

void RequestActor::Choice::pull(const Seat& receiver, const SeatOffer& offer) {
  const auto& packet = std::any_cast<const Packet<msg::ToRequest>&>(offer.blocks);
  tell(receiver, [&](msg::ToWorker::Builder out) { out.setPull((*packet).getOffered()); });
}

void RequestActor::Choice::note(Milestone what, const std::string& worker, int64_t tokens) {
  RequestTrace& trace = actor.trace_;
  if (index == 0 && what == Milestone::placed) trace.decode = worker;
  if (index == 0 && what == Milestone::prefilling) trace.prefill = worker;
  const char* name = milestone_names[static_cast<size_t>(what)];
  what == Milestone::fetched ? trace.add(name, worker, tokens) : trace.note(name, worker, tokens);
  Duration& admitted = actor.times_.admitted;
  if (what == Milestone::admitted && admitted == Duration::zero()) admitted = trace.steps.back().at;
}

// The handles are the decode worker's, the prefill worker's or null, and then one for each fetch.
void RequestActor::placed(msg::Placed::Reader placement, const std::vector<caf::actor>& handles) {
  Route route{.decode = placement.getDecode(), .prefill = placement.getPrefill()};
  for (const auto fetch : placement.getFetches()) {
    route.fetches.push_back({fetch.getHolder(), fetch.getIsStore(), fetch.getEndBlock()});
  }
  std::vector<PeerId> peers;
  for (const caf::actor& handle : handles) {
    watch(handle);
    const auto known = std::ranges::find(peers_, handle);
    peers.push_back(known - peers_.begin());
    // A worker that was lost and has come back compares equal to its old handle, which no longer delivers.
    (known == peers_.end() ? peers_.emplace_back() : *known) = handle;
  }
  choices_[choice_of_.at(placement.getSequence())].journey.placed(route, peers, placement.getContextTokens());

  if (std::exchange(placed_, true)) return;
  accept();
  const size_t stride = parts_.request.choices_per_prompt;
  for (size_t i = stride; i < choices_.size(); i += stride) choices_[i].journey.place(Urgency::sibling);
}

void RequestActor::receive(const Packet<msg::ToRequest>& packet) {
  const auto message = *packet;
  const SequenceId id = message.getSequence();
  const auto known = choice_of_.find(id);
  if (known == choice_of_.end()) return;
  Choice& choice = choices_[known->second];
  Journey& journey = choice.journey;
  const PeerId from = sender() == parts_.router ? no_peer : peer_of(sender().address());

  if (message.isGenerated()) {
    if (journey.decode().is(from, id)) take_tokens(choice, message.getGenerated());
  } else if (message.isAdmitted()) {
    journey.admitted(from, id, message.getAdmitted());
  } else if (message.isOffered()) {
    journey.offered(from, id, read_offer(packet));
  } else if (message.isPulled()) {
    journey.pulled(from, id, message.getPulled());
  } else if (message.isReleased()) {
    journey.released(from, id, message.getReleased());
  } else if (message.isRefused()) {
    journey.refused(from, id, wire::read(message.getRefused()));
  } else if (message.isEvacuate()) {
    journey.evacuate(id);
  }
}

void RequestActor::lost(const caf::actor_addr& worker) {
  // The router must know before it is asked for a new place, and its own notice may still be on the way.
  send(parts_.router, caf::down_msg{worker, caf::none});
  const PeerId peer = peer_of(worker);
  for (Choice& choice : choices_) choice.journey.lost(peer);
}

// A stranger gets a number that no seat has.
PeerId RequestActor::peer_of(const caf::actor_addr& actor) const {
  return std::find_if(peers_.begin() + 1, peers_.end(), [&](const caf::actor& peer) { return peer == actor; }) -
         peers_.begin();
}

}  // namespace troupe
