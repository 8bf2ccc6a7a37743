#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "actors/actor.hpp"
#include "actors/router/measures.hpp"
#include "actors/router/request_trace.hpp"
#include "api/reply_assembler.hpp"
#include "cluster/routing/journey.hpp"
#include "schema/serving.capnp.h"

namespace troupe {

struct RequestParts {
  GenerationRequest request;
  EventSink sink;
  std::shared_ptr<const Tokenizer> tokenizer;
  Digest model_key{};
  caf::actor router;
  std::string router_id;
  std::shared_ptr<ConversationMemory> conversations;
  std::shared_ptr<Measures> measures;
};

// Owns one request until its one final event. All that workers hold for it ends when this actor does.
class RequestActor : public Actor {
 public:
  RequestActor(caf::actor_config& config, RequestParts parts);

  // Lets a stream begin, at the latest when the request is placed. Call it in a task.
  void accept();

 private:
  // One of the request's replies. It carries its journey's orders as messages.
  struct Choice final : Courier {
    Choice(RequestActor& owner, int32_t number, const JourneySpec& spec)
        : actor(owner), index(number), journey(*this, owner.trace_.tally, spec) {}

    SequenceId new_sequence() override;
    void ask_for_place(Demand demand, Urgency urgency) override;
    void give_up_place(SequenceId id) override;
    void start(const Seat& seat, SeatStart sequence) override;
    void order(const Seat& seat, SeatOrder what) override;
    void lend(const Seat& holder, int32_t first_block, std::span<const Digest> keys) override;
    void pull(const Seat& receiver, const SeatOffer& offer) override;
    void note(Milestone what, const std::string& worker, int64_t tokens) override;
    void fail(const Error& error) override { actor.fail(error); }
    void tell(const Seat& seat, const std::function<void(msg::ToWorker::Builder)>& fill);

    RequestActor& actor;
    int32_t index;
    Journey journey;
    std::optional<Time> last_tokens_at;
  };

  caf::message_handler start() override;
  void lost(const caf::actor_addr& worker) override;
  void settle() override;
  void on_exit() override;

  void placed(msg::Placed::Reader placement, const std::vector<caf::actor>& handles);
  void receive(const Packet<msg::ToRequest>& packet);
  PeerId peer_of(const caf::actor_addr& actor) const;

  void take_tokens(Choice& choice, msg::Generated::Reader generated);
  void measure_tokens(Choice& choice, std::span<const Event> events);
  void first_token(Choice& choice);
  void end(msg::Trace::State state, std::optional<Event> last_event);
  void fail(const Error& error);

  RequestParts parts_;
  Digest root_key_;
  ReplyAssembler assembler_;
  std::deque<Choice> choices_;
  std::vector<caf::actor> peers_{caf::actor()};  // by PeerId
  std::unordered_map<SequenceId, int32_t> choice_of_;
  std::vector<Event> events_;
  RequestTrace trace_;
  Measures::Times times_;
  bool accepted_ = false;
  bool placed_ = false;
};

}  // namespace troupe
