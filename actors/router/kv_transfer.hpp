#pragma once

#include <functional>
#include <optional>
#include <string>

#include "actors/actor.hpp"
#include "engine/sequence.hpp"
#include "schema/serving.capnp.h"

namespace troupe {

// A sequence on a worker, or a loan from a worker or store.
struct Seat {
  void order(Actor& from, const std::function<void(msg::ToWorker::Builder)>& fill) const;
  bool is(const caf::actor& actor, SequenceId id) const { return worker && worker == actor && sequence == id; }
  bool is_on(const caf::actor_addr& actor) const { return worker && worker == actor; }

  caf::actor worker;
  std::string worker_id;
  SequenceId sequence = 0;
  int32_t held_tokens = 0;  // of a receiver: those whose KV it has
  bool is_loan = false;
  bool is_store = false;
};

// Moves KV from one source to one reserved sequence: pull, verify, keep. Any doubt is a miss. It ends only when no
// pull is under way, and leaves the source released.
class KvTransfer {
 public:
  KvTransfer(Actor& owner, Seat receiver, Seat source)
      : owner_(&owner), receiver_(std::move(receiver)), source_(std::move(source)), asked_to_(receiver_.held_tokens) {}

  void offered(const Packet<msg::ToRequest>& packet);
  void pulled(bool arrived);
  void released(bool lease_held) { end(lease_held); }
  void lose_source();
  // For a receiver that has gone.
  void abandon();

  const Seat& receiver() const { return receiver_; }
  const Seat& source() const { return source_; }
  bool ended() const { return trusted_.has_value(); }
  bool trusted() const { return trusted_ == true; }
  // Those that the receiver was asked to pull, whether or not they can be trusted.
  int32_t tokens() const { return asked_to_ - receiver_.held_tokens; }
  int32_t disk_tokens() const { return tokens() == 0 ? 0 : std::min(tokens(), (*offer_).getOffered().getDiskTokens()); }

 private:
  void step();
  void end(bool trusted);

  Actor* owner_;
  Seat receiver_;
  Seat source_;
  Packet<msg::ToRequest> offer_;  // the latest
  int32_t asked_to_;
  bool pulling_ = false;
  bool source_gone_ = false;
  std::optional<bool> trusted_;
};

}  // namespace troupe
