#include "actors/worker/worker_actor.hpp"

#include "actors/process/logs.hpp"
#include "actors/rank/rank_life.hpp"
#include "actors/wire.hpp"
#include "actors/worker/grammars.hpp"
#include "engine/blocked_prefills.hpp"

namespace troupe {

WorkerActor::WorkerActor(caf::actor_config& config, ChildSetup setup, WorkerParts parts)
    : ChildActor(config, std::move(setup)),
      parts_(std::move(parts)),
      scheduler_(parts_.scheduler),
      gate_(*this, parts_.transport, parts_.staging, parts_.scheduler.layout.block_bytes(), parts_.pull_timeout),
      depositor_(*this, dialer(), deposit_source()),
      drafting_(*this, dialer()),
      cores_(assignment().getThreads(), wire::to_vector<int32_t>(assignment().getCores())) {
  price_drafts();
}

caf::message_handler WorkerActor::handlers() {
  after(longest_step, [this] { watch_steps(0); });
  return {on<msg::ToWorker>([this](const auto& packet) { receive(*packet); }),
          on<msg::FromDrafter>([this](const auto& packet) { drafting_.receive(*packet); })};
}

void WorkerActor::assigned() {
  depositor_.set_stores(assignment().getStores());
  drafting_.assign(assignment().getDrafts());
  load_changed_ = true;
  const std::pair cores(assignment().getThreads(), wire::to_vector<int32_t>(assignment().getCores()));
  if (std::exchange(cores_, cores) == cores) return;
  parts_.executor->submit([use = parts_.use_cores, cores](Model&) { use(cores.first, cores.second); });
}

void WorkerActor::peer_lost(const caf::actor_addr& actor) {
  depositor_.lost(actor);
  drafting_.lost(actor);
  std::erase_if(routers_, [&](const caf::actor& router) { return router == actor; });
  if (const auto owned = sequences_of_.extract(actor)) {
    for (const SequenceId id : owned.mapped()) drop(id);
  }
}

// Routers hold this actor too, so ending together would keep the memory of both.
void WorkerActor::on_exit() {
  routers_.clear();
}

ChildActor::Condition WorkerActor::advance() {
  spare_fresh_blocks();
  // The next step starts before anything is sent, so that the device waits as little as it can.
  const bool was_short = scheduler_.short_of_blocks();
  launch_steps();
  const std::vector<SequenceId> blocked = blocked_prefills(scheduler_);
  for (const SequenceId id : blocked) {
    reply(owners_.at(id).actor, id, [](auto out) { wire::write(out.initRefused(), overloaded("no room to prefill")); });
    drop(id);
  }
  if (!blocked.empty()) launch_steps();
  drafting_.flush();
  std::vector<Notice> notices = std::exchange(notices_, {});
  std::ranges::move(scheduler_.take_notices(), std::back_inserter(notices));
  load_changed_ = load_changed_ || was_short != scheduler_.short_of_blocks();
  for (const Notice& notice : notices) {
    const auto* generated = std::get_if<notice::Generated>(&notice.what);
    load_changed_ = load_changed_ || generated == nullptr || generated->end != SequenceEnd::none;
  }
  // The report goes first, so that the router knows of a reply's blocks before its client can send the next turn.
  report();
  for (const Notice& notice : notices) pass_on(notice);
  depositor_.add(scheduler_.pool().take_fresh());
  depositor_.advance();
  const bool flushing = assignment().getDraining() && depositor_.backlog() > 0;
  return {.settled = settled_ && !flushing, .routed = !routers_.empty()};
}

void WorkerActor::receive(msg::ToWorker::Reader message) {
  const SequenceId id = message.getSequence();
  load_changed_ = load_changed_ || message.isStart() || message.isResume() || message.isYield();
  switch (message.which()) {
    case msg::ToWorker::SUBSCRIBE:
      return subscribe(sender());
    case msg::ToWorker::START:
      return start_sequence(id, message.getStart());
    case msg::ToWorker::PULL:
      return pull(id, message.getPull());
    case msg::ToWorker::KEEP:
      return scheduler_.keep(id, message.getKeep());
    case msg::ToWorker::RESUME:
      return scheduler_.resume(id);
    case msg::ToWorker::LEND:
      return lend(id, message.getLend());
    case msg::ToWorker::DEPOSITED:
      return depositor_.deposited(id, sender(), message.getDeposited());
    case msg::ToWorker::DEPOSIT:
    case msg::ToWorker::CONFIRMED:
      return;
    case msg::ToWorker::YIELD:
      return scheduler_.yield(id);
    case msg::ToWorker::RELEASE:
      reply(sender(), id, [&](auto out) { out.setReleased(owners_.contains(id)); });
      return drop(id);
    case msg::ToWorker::CANCEL:
      return drop(id);
    case msg::ToWorker::FORGET_POOL:
      pool_names_.erase(message.getForgetPool());
      return gate_.forget(message.getForgetPool());
  }
}

void WorkerActor::start_sequence(SequenceId id, msg::Start::Reader start) {
  const caf::actor owner = sender();
  if (!owner) return;
  SequenceSpec spec = wire::read(id, start);
  if (start.getGrammar().size() > 0) spec.constraint = constrain(spec, wire::to_string(start.getGrammar()));
  if (const Status added = scheduler_.add(spec); !added) {
    return reply(owner, id, [&](auto out) { wire::write(out.initRefused(), added.error()); });
  }
  drafting_.open(spec);
  own(id, owner, start.getRequestId());
  owners_[id].first_offered_block = std::max(0, start.getOfferFrom()) / block_tokens;
  log_step(id, concat("took ", spec.tokens.size(), " tokens to ", start.getGenerates() ? "decode from" : "prefill"));
}

std::shared_ptr<Constraint> WorkerActor::constrain(const SequenceSpec& spec, std::string grammar) {
  // Every task is followed by a new plan, so an outcome that is good needs nothing more. The actor owns the
  // constraint, so a strong handle here would keep both for ever.
  const auto wake = [this, self = address(), owner = sender(), id = spec.id](const Status& outcome) {
    const auto alive = caf::actor_cast<caf::actor>(self);
    if (!alive) return;
    post(alive, [this, owner, id, outcome] {
      if (outcome) return;
      reply(owner, id, [&](auto out) { wire::write(out.initRefused(), outcome.error()); });
      drop(id);
    });
  };
  const auto generated = std::span(spec.tokens).subspan(std::min<size_t>(spec.prompt_tokens, spec.tokens.size()));
  return parts_.grammars->constrain(std::move(grammar), generated, wake);
}

void WorkerActor::own(SequenceId id, const caf::actor& owner, std::string request_id) {
  owners_[id] = {owner, std::move(request_id)};
  sequences_of_[owner.address()].insert(id);
  watch(owner);
}

void WorkerActor::log_step(SequenceId id, const std::string& message) const {
  const auto owner = owners_.find(id);
  if (owner != owners_.end()) log_request(RequestNews::step, owner->second.request_id, message);
}

void WorkerActor::drop(SequenceId id) {
  log_step(id, "released its blocks");
  scheduler_.remove(id);
  drafting_.close(id);
  loans_.erase(id);
  load_changed_ = owners_.erase(id) > 0 || load_changed_;
}

void WorkerActor::reply(const caf::actor& owner, SequenceId id,
                        const std::function<void(msg::ToRequest::Builder)>& fill) {
  tell<msg::ToRequest>(owner, [&](msg::ToRequest::Builder message) {
    message.setSequence(id);
    fill(message);
  });
}

// A step is waited for only once those that can follow it are queued, since the wait holds up the executor.
void WorkerActor::launch_steps() {
  if (steps_.empty() && drafting_.holds_step()) return;
  drafting_.speculator().propose(scheduler_);
  while (std::ssize(steps_) < parts_.scheduler.steps_in_flight()) {
    auto planned = scheduler_.plan();
    if (!planned) break;
    if (steps_.empty()) step_begun_ = Clock::now();
    steps_.push_back(std::make_shared<StepPlan>(std::move(*planned)));
    parts_.executor->submit([plan = steps_.back()](Model& model) { model.launch(plan->batch); });
  }
  if (steps_.empty() || std::exchange(collecting_, true)) return;
  parts_.executor->submit([this, self = handle(), plan = steps_.front()](Model& model) {
    auto sampled = model.collect();
    post(self, [this, sampled = std::move(sampled), ended = Clock::now()] { end_step(sampled, ended); });
  });
}

void WorkerActor::end_step(const Result<std::vector<SampledToken>>& sampled, Time ended) {
  if (!sampled) end_rank(sampled.error());
  const std::shared_ptr<StepPlan> plan = std::move(steps_.front());
  steps_.pop_front();
  collecting_ = false;
  const double seconds = to_seconds(ended - std::exchange(step_begun_, ended));
  totals_.time.add_step(plan->batch, seconds, parts_.meter, scheduler_);
  scheduler_.commit(plan->id, *sampled);
  notices_ = scheduler_.take_notices();
  int32_t generated_tokens = 0;
  for (const Notice& notice : notices_) {
    const auto* generated = std::get_if<notice::Generated>(&notice.what);
    if (generated == nullptr) continue;
    drafting_.generated(notice.sequence, *generated);
    generated_tokens += static_cast<int32_t>(generated->tokens.size());
  }
  measure_step(plan->batch, generated_tokens, seconds);
  ++totals_.steps;
  totals_.computed_tokens += plan->batch.tokens.size();
  load_changed_ = load_changed_ || plan->batch.tokens.size() > sampled->size() || owners_.empty();
}

void WorkerActor::measure_step(const StepBatch& batch, int32_t generated_tokens, double seconds) {
  parts_.meter.add_step(batch, seconds);
  if (batch.tokens.size() == batch.samples.size()) drafting_.speculator().add_step(generated_tokens, seconds);
  price_drafts();
}

void WorkerActor::price_drafts() {
  const WorkModel& work = parts_.meter.work();
  const Rates& rates = parts_.meter.rates();
  drafting_.speculator().set_costs({.row = (work.flops(0, 1) + work.logit_flops()) / rates.flops_per_second,
                                    .attended_token = (work.flops(1, 2) - work.flops(0, 1)) / rates.flops_per_second,
                                    .head_step = work.draft_head_step_bytes() / rates.read_bytes_per_second});
}

void WorkerActor::watch_steps(uint64_t steps_begun) {
  if (collecting_ && totals_.steps + 1 == steps_begun) {
    end_rank(unavailable("a step has run for over ", to_seconds(longest_step), " s"));
  }
  after(longest_step, [this, begun = totals_.steps + (collecting_ ? 1 : 0)] { watch_steps(begun); });
}

void WorkerActor::pass_on(const Notice& notice) {
  const SequenceId id = notice.sequence;
  const auto owner = owners_.find(id);
  if (owner == owners_.end()) return;
  const caf::actor receiver = owner->second.actor;

  if (const auto* admitted = std::get_if<notice::Admitted>(&notice.what)) {
    reply(receiver, id, [&](auto out) { out.setAdmitted(admitted->cached_tokens); });
  } else if (const auto* generated = std::get_if<notice::Generated>(&notice.what)) {
    totals_.generated_tokens += generated->tokens.size();
    if (generated->end != SequenceEnd::none) {
      log_step(id, "generated its last token");
      owners_.erase(owner);
    }
    reply(receiver, id, [&](auto out) {
      out.initGenerated().setEnd(static_cast<msg::Generated::End>(generated->end));
      out.getGenerated().setDrafted(generated->drafted);
      out.getGenerated().setAccepted(generated->accepted);
      wire::fill(out.getGenerated().initTokens(generated->tokens.size()), generated->tokens,
                 [](auto entry, const SampledToken& token) { wire::write(entry, token); });
    });
  } else {
    offer(id, std::get<notice::Offered>(notice.what).offer);
  }
}

}  // namespace troupe
