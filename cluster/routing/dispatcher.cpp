#include "cluster/routing/dispatcher.hpp"

#include <algorithm>

namespace troupe {

bool Dispatcher::report(const std::string& worker, const WorkerReport& report) {
  // A stream may have outgrown the worker that it would be moved to.
  for (const SequenceLoad& sequence : report.sequences) {
    const auto placement = placed_.find(sequence.id);
    if (placement != placed_.end()) placement->second.tokens = std::max(placement->second.tokens, sequence.tokens);
  }
  return workers_.try_emplace(worker, work_).first->second.apply(report);
}

void Dispatcher::remove_worker(const std::string& worker) {
  workers_.erase(worker);
}

void Dispatcher::submit(Demand demand, Urgency urgency, Time now) {
  const auto before =
      urgency != Urgency::resumed
          ? queue_.end()
          : std::ranges::find_if(queue_, [](const Waiter& waiter) { return waiter.urgency != Urgency::resumed; });
  queue_.insert(before, {std::move(demand), urgency, now});
}

void Dispatcher::finish(SequenceId id) {
  const auto placement = placed_.extract(id);
  if (!placement) {
    queue_.remove_if([id](const Waiter& waiter) { return waiter.demand.id == id; });
    return;
  }
  for (const std::string& worker : {placement.mapped().route.decode, placement.mapped().route.prefill}) {
    if (const auto view = workers_.find(worker); view != workers_.end()) view->second.forget(id);
  }
}

std::vector<Decision> Dispatcher::decide(Time now) {
  if (can_serve() || could_serve_at_ == Time::max()) could_serve_at_ = can_serve() ? Time::max() : now;
  // Sequences stuck on a full worker are waiting just as much as those here.
  size_t ahead = 0;
  for (const auto& [id, view] : workers_) {
    if (view.status().pool == Pool::decode && view.status().short_of_blocks) ahead += view.load().waiting;
  }

  std::vector<Decision> decisions;
  const int32_t limit = open_ ? context_tokens() : 0;
  bool blocked = !open_;
  for (auto waiter = queue_.begin(); waiter != queue_.end();) {
    const auto route = blocked ? std::nullopt : chooser_.choose(workers_, waiter->demand, config_);
    const auto error = route ? std::nullopt : refusal(*waiter, ahead, limit, now);
    if (route) place(waiter->demand, *route);
    if (route || error) {
      decisions.push_back({waiter->demand.id, route ? Result<Route>(*route) : *error});
      waiter = queue_.erase(waiter);
      continue;
    }
    blocked = blocked || waiter->demand.tokens < limit;
    ahead += waiter->urgency == Urgency::fresh ? 1 : 0;
    waiter->admitted = true;
    ++waiter;
  }
  return decisions;
}

void Dispatcher::place(const Demand& demand, const Route& route) {
  const bool sent_away = !route.prefill.empty();
  workers_.at(route.decode).expect({demand.id, demand.tokens, sent_away ? 0 : route.to_compute, true, true});
  if (sent_away) workers_.at(route.prefill).expect({demand.id, demand.tokens, route.to_compute, false, true});
  placed_[demand.id] = {route, demand.tokens};
}

std::optional<Error> Dispatcher::refusal(const Waiter& waiter, size_t ahead, int32_t limit, Time now) const {
  const bool fresh = waiter.urgency == Urgency::fresh;
  if (fresh && !waiter.admitted && std::cmp_greater_equal(ahead, config_.max_queue)) {
    return overloaded("every worker is busy and ", ahead, " requests are waiting; try again shortly");
  }
  if (fresh && config_.max_wait && now - waiter.since >= *config_.max_wait) {
    return overloaded("no worker had room within routing.max_wait; try again shortly");
  }
  if (limit == 0) {
    if (now - std::max(waiter.since, could_serve_at_) < no_worker_patience) return std::nullopt;
    return unavailable("no decode worker is available");
  }
  if (waiter.demand.tokens >= limit) {
    if (fresh) {
      return bad_input("the prompt has ", waiter.demand.tokens, " tokens, but the context holds ", limit,
                       ", reply included")
          .coded("context_length_exceeded");
    }
    if (now - waiter.since >= no_worker_patience) return unavailable("no decode worker can hold this sequence");
  }
  return std::nullopt;
}

std::vector<SequenceId> Dispatcher::take_evacuations() {
  int32_t refuge_tokens = 0;
  int64_t refuge_seats = -std::ssize(queue_);
  bool any_leaving = false;
  for (const auto& [id, view] : workers_) {
    if (!view.serves(Pool::decode)) {
      any_leaving = any_leaving || view.load().streams > 0;
    } else if (view.has_room()) {
      refuge_tokens = std::max(refuge_tokens, view.status().context_tokens);
      refuge_seats += view.status().max_batch - view.load().sequences;
    }
  }
  std::vector<SequenceId> evacuations;
  if (!any_leaving) return evacuations;
  // A stream with no seat to go to is better off running where it is.
  refuge_seats -= std::ranges::count_if(placed_, [](const auto& entry) { return entry.second.evacuated; });
  for (auto& [id, placement] : placed_) {
    if (std::ssize(evacuations) >= refuge_seats) break;
    const auto view = workers_.find(placement.route.decode);
    if (placement.evacuated || view == workers_.end() || view->second.serves(Pool::decode)) continue;
    if (placement.tokens >= refuge_tokens) continue;
    placement.evacuated = true;
    evacuations.push_back(id);
  }
  return evacuations;
}

int32_t Dispatcher::context_tokens() const {
  int32_t serving = 0;
  int32_t draining = 0;
  for (const auto& [id, view] : workers_) {
    if (view.status().pool != Pool::decode) continue;
    int32_t& longest = view.status().draining ? draining : serving;
    longest = std::max(longest, view.status().context_tokens);
  }
  // Draining workers are given nothing while another serves, and a sequence that waited for one would block the queue.
  return serving > 0 ? serving : draining;
}

}  // namespace troupe
