#include "actors/router/kv_transfer.hpp"

namespace troupe {

void Seat::order(Actor& from, const std::function<void(msg::ToWorker::Builder)>& fill) const {
  from.tell<msg::ToWorker>(worker, [&](msg::ToWorker::Builder message) {
    message.setSequence(sequence);
    fill(message);
  });
}

void KvTransfer::offered(const Packet<msg::ToRequest>& packet) {
  offer_ = packet;
  if (!pulling_) step();
}

void KvTransfer::pulled(bool arrived) {
  pulling_ = false;
  arrived && !source_gone_ ? step() : end(false);
}

void KvTransfer::lose_source() {
  source_gone_ = true;
  if (!pulling_) end(false);
}

void KvTransfer::abandon() {
  source_.order(*owner_, [](auto out) { out.setCancel(); });
}

void KvTransfer::step() {
  const auto offer = (*offer_).getOffered();
  if (offer.getTokens() > asked_to_) {
    pulling_ = true;
    asked_to_ = offer.getTokens();
    receiver_.order(*owner_, [&](auto out) { out.setPull(offer); });
  } else if (offer.getMore()) {
    return;
  } else if (tokens() == 0 || offer.getChecksums().size() > 0) {
    // Bytes that match their checksums are right, whatever became of the lease.
    end(true);
  } else {
    source_.order(*owner_, [](auto out) { out.setRelease(); });
  }
}

void KvTransfer::end(bool trusted) {
  trusted_ = trusted;
  if (tokens() > 0) receiver_.order(*owner_, [&](auto out) { out.setKeep(trusted); });
  abandon();
}

}  // namespace troupe
