#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "actors/actor.hpp"
#include "actors/router/kv_transfer.hpp"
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
  std::shared_ptr<ConversationMemory> conversations;
};

// Owns one request until its one final event. All that workers hold for it ends when this actor does.
// It needs no timer: the router bounds the wait for a place, and each worker either answers or goes down.
class RequestActor : public Actor {
 public:
  RequestActor(caf::actor_config& config, RequestParts parts);

 private:
  enum class Stage : uint8_t { unstarted, placing, gathering, generating, done };

  // A run of the prompt's blocks that a store or a peer holds.
  struct Fetch {
    Seat holder;
    int32_t end_block = 0;
  };

  // One attempt at a choice, on one decode worker.
  struct Attempt {
    Seat decode;
    Seat prefill;
    std::vector<Digest> keys;
    std::deque<Fetch> fetches;  // for the prefill worker if there is one, else for decode
    std::optional<KvTransfer> transfer;
    Reuse reused;
    bool admitted = false;
    bool must_leave = false;
  };

  struct Choice {
    int32_t index = 0;
    Stage stage = Stage::unstarted;
    std::vector<TokenId> generated;
    int32_t token_limit = 0;
    Attempt attempt;
    Seat left;  // the decode worker that it is leaving, which offers its KV
    Packet<msg::ToRequest> parting_offer;
    std::optional<Reuse> reused;  // by the worker that had to compute the most of the prompt
    int32_t losses = 0;           // of workers, since the last token
  };

  caf::message_handler start() override;
  void lost(const caf::actor_addr& worker) override;
  void settle() override;

  void place(Choice& choice, msg::Place::Urgency urgency);
  void placed(msg::Placed::Reader placement, const std::vector<caf::actor>& handles);
  void start_on(const Seat& seat, const Choice& choice, bool awaits_kv);
  void receive(const Packet<msg::ToRequest>& packet);
  void from_decode(Choice& choice, const Packet<msg::ToRequest>& packet);
  void from_prefill(Choice& choice, msg::ToRequest::Reader message);
  void fail_over(Choice& choice);
  void end_attempt(Choice& choice);

  void gather(Choice& choice);
  void fetch_next(Choice& choice);
  void advance_transfer(Choice& choice);
  void end_fetch(Choice& choice, const KvTransfer& transfer);
  void end_hand_off(Choice& choice, const KvTransfer& transfer);
  void lose_prefill(Choice& choice);
  void note_reuse(Choice& choice);
  void generate(Choice& choice);

  void take_tokens(Choice& choice, msg::Generated::Reader generated);
  void first_token(Choice& choice);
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
