#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "actors/actor.hpp"
#include "actors/router/request_trace.hpp"
#include "api/reply_assembler.hpp"
#include "engine/sequence.hpp"
#include "schema/serving.capnp.h"

namespace troupe {

struct RequestParts {
  GenerationRequest request;
  EventSink sink;
  std::shared_ptr<const Tokenizer> tokenizer;
  Digest model_key{};
  caf::actor router;
  std::string router_id;
};

// Owns one request until its one final event. All that workers hold for it ends when this actor does.
// It needs no timer: the router bounds the wait for a place, and each worker either answers or goes down.
class RequestActor : public Actor {
 public:
  RequestActor(caf::actor_config& config, RequestParts parts);

 private:
  enum class Stage : uint8_t { unstarted, placing, reserving, prefilling, pulling, confirming, generating, done };

  // A sequence on a worker.
  struct Seat {
    caf::actor worker;
    std::string worker_id;
    SequenceId sequence = 0;
  };

  struct Choice {
    int32_t index = 0;
    Stage stage = Stage::unstarted;
    std::vector<TokenId> generated;
    int32_t token_limit = 0;
    Seat decode;
    int32_t held_by_decode = 0;
    Seat source;  // of KV: a prefill worker, or the decode worker that is being left
    std::optional<Packet<msg::ToRequest>> offer;
    int32_t cached_tokens = INT32_MAX;  // the least that any worker which computed the prompt had cached
    int32_t losses = 0;                 // of workers, since the last token
    bool must_leave = false;
  };

  caf::message_handler start() override;
  void lost(const caf::actor_addr& worker) override;
  void settle() override;

  void placed(msg::Placed::Reader placement, const caf::actor& decode, const caf::actor& prefill);
  void receive(const Packet<msg::ToRequest>& packet);
  void from_decode(Choice& choice, const Packet<msg::ToRequest>& packet);
  void from_source(Choice& choice, const Packet<msg::ToRequest>& packet);

  void place(Choice& choice, msg::Place::Urgency urgency);
  void start_on(const Seat& seat, const Choice& choice, msg::Start::Mode mode);
  void reserved(Choice& choice);
  void pull(Choice& choice);
  void end_hand_off(Choice& choice, bool trusted);
  void take_tokens(Choice& choice, msg::Generated::Reader generated);
  void first_token(Choice& choice);
  void leave_decode(Choice& choice);
  void drop_source(Choice& choice);
  void order(const Seat& seat, const std::function<void(msg::ToWorker::Builder)>& fill);
  void end(msg::Trace::State state, std::optional<Event> last_event);
  void fail(const Error& error);

  const std::vector<TokenId>& prompt_of(const Choice& choice) const;
  std::vector<TokenId> tokens_of(const Choice& choice) const;

  RequestParts parts_;
  Digest root_key_;
  ReplyAssembler assembler_;
  std::vector<Choice> choices_;
  std::unordered_map<SequenceId, int32_t> choice_of_;
  std::vector<Event> events_;
  RequestTrace trace_;
  bool accepted_ = false;
};

}  // namespace troupe
