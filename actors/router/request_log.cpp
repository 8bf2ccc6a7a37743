#include "actors/router/request_log.hpp"

#include <algorithm>
#include <cmath>

#include "actors/process/logs.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

constexpr size_t kept_traces = 4096;
constexpr size_t listed_ended_requests = 10;

void log_outcome(msg::Trace::Reader trace) {
  if (trace.getState() == msg::Trace::State::FAILED) {
    return log_request(RequestNews::trouble, trace.getId(), concat("failed: ", trace.getError().cStr()));
  }
  const auto events = trace.getEvents();
  log_request(
      RequestNews::outcome, trace.getId(),
      concat(trace.getState() == msg::Trace::State::COMPLETED ? "completed" : "cancelled", " in ",
             std::lround(events[events.size() - 1].getAtMs()), " ms: ", trace.getPromptTokens(), " prompt tokens (",
             trace.getCachedTokens(), " cached), ", trace.getCompletionTokens(), " generated"));
}

}  // namespace

void RequestLog::record(const Packet<msg::ToRouter>& packet) {
  const auto trace = (*packet).getTrace();
  const auto earlier = live_.find(trace.getId());
  if (trace.getFirstTokenMs() > 0 && (earlier == live_.end() || (*earlier->second).getTrace().getFirstTokenMs() == 0)) {
    ++first_tokens_;
    first_token_seconds_ += trace.getFirstTokenMs() / 1000;
  }
  if (trace.getState() == msg::Trace::State::LIVE) {
    live_[trace.getId()] = packet;
    return;
  }
  live_.erase(trace.getId());
  if (ended_.size() == kept_traces) ended_.pop_back();
  ended_.push_front(packet);
  log_outcome(trace);

  ++outcomes_[trace.getState()];
  failovers_ += trace.getFailovers();
  moves_ += trace.getMoves();
  recomputed_tokens_ += trace.getRecomputedTokens();
  // A request that got no token is not charged for.
  if (trace.getCompletionTokens() == 0) return;
  const auto reused = trace.getReusedTokens();
  reused_ += {reused.getWorker(), reused.getPeer(), reused.getMemory(), reused.getDisk()};
  prompt_tokens_ += trace.getPromptTokens();
  Tenant& tenant = tenants_[trace.getTenant()];
  ++tenant.requests;
  tenant.input_tokens += trace.getPromptTokens();
  tenant.cached_tokens += trace.getCachedTokens();
  tenant.output_tokens += trace.getCompletionTokens();
}

void RequestLog::write_trace(const std::string& request_id, msg::Answer::Builder answer) const {
  if (const auto live = live_.find(request_id); live != live_.end()) return answer.setTrace((*live->second).getTrace());
  for (const auto& packet : ended_) {
    if (request_id == (*packet).getTrace().getId().cStr()) return answer.setTrace((*packet).getTrace());
  }
  wire::write(answer.initError(), not_found("no request '", request_id, "' is live or among its router's last ",
                                            kept_traces, "; one that was refused as bad input has no trace"));
}

void RequestLog::write_summary(msg::Router::Builder out) const {
  out.setRequests(static_cast<int32_t>(live_.size()));
  const auto waits = [](const auto& live) { return (*live.second).getTrace().getDecode().size() == 0; };
  out.setWaitingRequests(static_cast<int32_t>(std::ranges::count_if(live_, waits)));
  const auto count = [this](msg::Trace::State state) { return outcomes_.contains(state) ? outcomes_.at(state) : 0; };
  auto totals = out.initTotals();
  totals.setCompleted(count(msg::Trace::State::COMPLETED));
  totals.setCancelled(count(msg::Trace::State::CANCELLED));
  totals.setFailed(count(msg::Trace::State::FAILED));
  totals.setFailovers(failovers_);
  totals.setMoves(moves_);
  totals.setPromptTokens(prompt_tokens_);
  write_reuse(totals.initReusedTokens(), reused_);
  totals.setRecomputedTokens(recomputed_tokens_);
  totals.setFirstTokens(first_tokens_);
  totals.setFirstTokenSeconds(first_token_seconds_);

  wire::fill(out.initTenants(tenants_.size()), tenants_, [](auto entry, const auto& named) {
    entry.setName(named.first);
    entry.setRequests(named.second.requests);
    entry.setInputTokens(named.second.input_tokens);
    entry.setCachedTokens(named.second.cached_tokens);
    entry.setOutputTokens(named.second.output_tokens);
  });

  auto recent = out.initRecentRequests(live_.size() + std::min(ended_.size(), listed_ended_requests));
  unsigned index = 0;
  for (const auto& [id, packet] : live_) recent.set(index++, id);
  for (size_t i = 0; index < recent.size(); ++i) recent.set(index++, (*ended_[i]).getTrace().getId());
}

}  // namespace troupe
