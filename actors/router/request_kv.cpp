// How a choice's KV reaches its decode worker: fetched runs go to whichever worker computes the prompt, and a prefill
// worker or the worker being left hands over the rest. One transfer runs at a time, and what it misses is computed.

#include "actors/router/request_actor.hpp"
#include "actors/wire.hpp"

namespace troupe {

// Decode has its blocks before any source is asked, so that no lease has to outlast decode's queue.
void RequestActor::gather(Choice& choice) {
  Attempt& attempt = choice.attempt;
  if (choice.left.worker) {
    attempt.transfer.emplace(*this, attempt.decode, std::exchange(choice.left, {}));
    attempt.transfer->offered(choice.parting_offer);
  } else if (attempt.prefill.worker) {
    start_on(attempt.prefill, choice, !attempt.fetches.empty());
    if (attempt.fetches.empty()) attempt.transfer.emplace(*this, attempt.decode, attempt.prefill);
  } else {
    fetch_next(choice);
  }
}

void RequestActor::from_prefill(Choice& choice, msg::ToRequest::Reader message) {
  Attempt& attempt = choice.attempt;
  if (message.isRefused()) return lose_prefill(choice);
  if (!message.isAdmitted()) return;
  attempt.prefill.held_tokens = message.getAdmitted();
  attempt.reused = {.worker = message.getAdmitted()};
  if (choice.index == 0) trace_.prefill = attempt.prefill.worker_id;
  trace_.note("prefilling", attempt.prefill.worker_id, message.getAdmitted());
  attempt.transfer ? note_reuse(choice) : fetch_next(choice);
}

void RequestActor::fetch_next(Choice& choice) {
  Attempt& attempt = choice.attempt;
  const Seat& receiver = attempt.prefill.worker ? attempt.prefill : attempt.decode;
  const int32_t first_block = receiver.held_tokens / block_tokens;
  std::erase_if(attempt.fetches, [&](const Fetch& fetch) { return fetch.end_block <= first_block; });
  if (attempt.fetches.empty()) {
    note_reuse(choice);
    if (!attempt.prefill.worker) return generate(choice);
    attempt.prefill.order(*this, [](auto out) { out.setResume(); });
    attempt.transfer.emplace(*this, attempt.decode, attempt.prefill);
    return;
  }
  Fetch& fetch = attempt.fetches.front();
  fetch.holder.sequence = random_u64();
  choice_of_[fetch.holder.sequence] = choice.index;
  attempt.transfer.emplace(*this, receiver, fetch.holder);
  fetch.holder.order(*this, [&](msg::ToWorker::Builder message) {
    message.initLend().setFirstBlock(first_block);
    message.getLend().setKeys(wire::data(std::span(attempt.keys).first(fetch.end_block).subspan(first_block)));
  });
}

void RequestActor::advance_transfer(Choice& choice) {
  Attempt& attempt = choice.attempt;
  if (!attempt.transfer || !attempt.transfer->ended()) return;
  const KvTransfer transfer = *std::exchange(attempt.transfer, std::nullopt);
  const bool to_decode = transfer.receiver().worker == attempt.decode.worker;
  if (transfer.trusted()) {
    Seat& receiver = to_decode ? attempt.decode : attempt.prefill;
    const auto in_prompt = [&] { return std::min<int64_t>(receiver.held_tokens, std::ssize(prompt_of(choice))); };
    const int64_t before = in_prompt();
    receiver.held_tokens += transfer.tokens();
    if (to_decode) trace_.pulled_tokens += in_prompt() - before;
  }
  transfer.source().is_loan ? end_fetch(choice, transfer) : end_hand_off(choice, transfer);
}

void RequestActor::end_fetch(Choice& choice, const KvTransfer& transfer) {
  Attempt& attempt = choice.attempt;
  const Seat& holder = transfer.source();
  if (transfer.trusted() && transfer.tokens() > 0) {
    const int32_t from_memory = transfer.tokens() - transfer.disk_tokens();
    attempt.reused +=
        holder.is_store ? Reuse{.memory = from_memory, .disk = transfer.disk_tokens()} : Reuse{.peer = from_memory};
    trace_.add("fetched", holder.worker_id, transfer.tokens());
  } else {
    // A holder with nothing to offer is only a miss; a broken pull is worth counting.
    trace_.recomputed_tokens += transfer.tokens();
    trace_.note("missed", holder.worker_id, transfer.tokens());
    std::erase_if(attempt.fetches, [&](const Fetch& fetch) { return fetch.holder.sequence == holder.sequence; });
  }
  fetch_next(choice);
}

void RequestActor::end_hand_off(Choice& choice, const KvTransfer& transfer) {
  Attempt& attempt = choice.attempt;
  attempt.prefill = {};
  if (transfer.trusted()) {
    trace_.note("pulled", transfer.source().worker_id, transfer.tokens());
  } else {
    const auto missing = std::ssize(prompt_of(choice)) + std::ssize(choice.generated) - 1 - attempt.decode.held_tokens;
    trace_.recomputed_tokens += missing;
    trace_.note("recomputing", attempt.decode.worker_id, missing);
    attempt.reused = {.worker = attempt.decode.held_tokens};
    note_reuse(choice);
  }
  generate(choice);
}

void RequestActor::lose_prefill(Choice& choice) {
  Attempt& attempt = choice.attempt;
  const Seat prefill = std::exchange(attempt.prefill, {});
  if (attempt.transfer && attempt.transfer->source().is(prefill.worker, prefill.sequence)) {
    return attempt.transfer->lose_source();
  }
  // It had computed nothing yet, so decode takes over its fetches: now, or once it has been admitted.
  if (attempt.transfer) std::exchange(attempt.transfer, std::nullopt)->abandon();
  if (!attempt.admitted) return;
  attempt.reused = {.worker = attempt.decode.held_tokens};
  fetch_next(choice);
}

// A token is cached only if no worker computed it for this request.
void RequestActor::note_reuse(Choice& choice) {
  const Reuse& reused = choice.attempt.reused;
  if (!choice.reused || reused.total() < choice.reused->total()) choice.reused = reused;
}

void RequestActor::generate(Choice& choice) {
  Attempt& attempt = choice.attempt;
  choice.stage = Stage::generating;
  attempt.keys = {};
  attempt.decode.order(*this, [](auto out) { out.setResume(); });
  if (attempt.must_leave) attempt.decode.order(*this, [](auto out) { out.setYield(); });
}

}  // namespace troupe
