#include "actors/router/router_actor.hpp"

#include <spdlog/spdlog.h>

#include "actors/router/request_actor.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

constexpr Duration queue_check_interval = std::chrono::milliseconds(50);
constexpr Duration longest_silent_wait = std::chrono::seconds(5);

static_assert(static_cast<int>(msg::Place::Urgency::RESUMED) == static_cast<int>(Urgency::resumed));
static_assert(static_cast<int>(msg::RouterOrders::Disaggregate::NEVER) == static_cast<int>(Disaggregate::never));
static_assert(static_cast<int>(msg::RouterOrders::Policy::LEAST_REQUESTS) ==
              static_cast<int>(RoutingPolicy::least_requests));

RoutingConfig read_routing(msg::RouterOrders::Reader orders) {
  RoutingConfig config{.disaggregate = static_cast<Disaggregate>(orders.getDisaggregate()),
                       .policy = static_cast<RoutingPolicy>(orders.getPolicy()),
                       .max_queue = orders.getMaxQueue()};
  if (orders.getMaxWaitMs() > 0) config.max_wait = std::chrono::milliseconds(orders.getMaxWaitMs());
  return config;
}

Demand read_demand(msg::Place::Reader place) {
  return {.id = place.getSequence(),
          .keys = wire::to_keys(place.getKeys()),
          .tokens = place.getTokens(),
          .reply_tokens = place.getReplyTokens(),
          .prompt_hash = place.getPromptHash(),
          .session = place.getSession(),
          .has_source = place.getHasSource()};
}

}  // namespace

RouterActor::RouterActor(caf::actor_config& config, ChildSetup setup, RouterParts parts)
    : ChildActor(config, std::move(setup)),
      parts_(std::move(parts)),
      dispatcher_(parts_.work, parts_.layout),
      workers_(*this, dialer(),
               {.up = [this](const std::string&, const caf::actor& worker) { subscribe(worker); },
                .down = [this](const std::string& id) { worker_down(id); }}) {}

caf::message_handler RouterActor::handlers() {
  return {on<msg::ToRouter>([this](const auto& packet) { receive(packet); })};
}

void RouterActor::assigned() {
  const auto orders = assignment().getRouters();
  dispatcher_.configure(read_routing(orders));
  parts_.desk->set_tenants(orders);
  std::map<std::string, Address> workers;
  for (const auto member : orders.getWorkers()) workers[member.getId()] = wire::read(member.getAddress());
  workers_.want(workers);

  if (assignment().getDraining() && door_ == Door::open) {
    door_ = Door::closing;
    parts_.close_door([this, self = handle()] { post(self, [this] { door_ = Door::closed; }); });
  }
}

ChildActor::Condition RouterActor::advance() {
  if (door_ == Door::closed && !assignment().getDraining()) {
    spdlog::info("resuming, as a new process");
    std::_Exit(0);
  }
  if (!dispatcher_.is_open() && has_heard_from_every_worker()) dispatcher_.open();
  for (const Decision& decision : dispatcher_.decide(Clock::now())) announce_decision(decision);
  accept_long_waiters();
  for (const SequenceId id : dispatcher_.take_evacuations()) {
    tell<msg::ToRequest>(owners_.at(id), [&](auto message) {
      message.setSequence(id);
      message.setEvacuate();
    });
  }
  if (dispatcher_.queued() > 0 && !std::exchange(timer_set_, true)) {
    after(queue_check_interval, [this] { timer_set_ = false; });
  }

  const bool serving = dispatcher_.can_serve() && door_ == Door::open;
  if (dispatcher_.can_serve()) parts_.desk->set_context_tokens(dispatcher_.context_tokens());
  parts_.desk->set_healthy(serving);
  return {.settled = door_ != Door::closing, .routed = serving};
}

void RouterActor::receive(const Packet<msg::ToRouter>& packet) {
  const auto message = *packet;
  switch (message.which()) {
    case msg::ToRouter::REPORT:
      if (const std::string* id = workers_.name_of(sender().address())) {
        if (!dispatcher_.report(*id, wire::read(message.getReport()))) subscribe(sender());
      }
      return;
    case msg::ToRouter::PLACE:
      owners_[message.getPlace().getSequence()] = sender();
      if (message.getPlace().getUrgency() == msg::Place::Urgency::FRESH) {
        arrivals_.emplace_back(Clock::now(), message.getPlace().getSequence());
      }
      return dispatcher_.submit(read_demand(message.getPlace()), static_cast<Urgency>(message.getPlace().getUrgency()),
                                Clock::now());
    case msg::ToRouter::FINISHED:
      owners_.erase(message.getFinished());
      return dispatcher_.finish(message.getFinished());
    case msg::ToRouter::TRACE:
      return log_.record(packet);
  }
}

void RouterActor::subscribe(const caf::actor& worker) {
  tell<msg::ToWorker>(worker, [](auto message) { message.setSubscribe(); });
}

void RouterActor::worker_down(const std::string& id) {
  const auto view = dispatcher_.workers().find(id);
  if (view == dispatcher_.workers().end()) return;
  const WorkerStatus status = view->second.status();
  if (!status.draining) spdlog::warn("lost {}; requests carry on without it", id);
  dispatcher_.remove_worker(id);
  // Workers do not watch each other, and one that has pulled from this pool keeps its memory mapped.
  for (const auto& [other, other_view] : dispatcher_.workers()) {
    tell<msg::ToWorker>(workers_.find(other), [&](auto message) { message.setForgetPool(status.pool_incarnation); });
  }
}

bool RouterActor::has_heard_from_every_worker() const {
  const auto orders = assignment().getRouters();
  for (const auto member : orders.getWorkers()) {
    if (!dispatcher_.workers().contains(member.getId()) && workers_.error(member.getId()).empty()) return false;
  }
  return orders.getWhole();
}

void RouterActor::announce_decision(const Decision& decision) {
  const caf::actor& owner = owners_.at(decision.id);
  if (!decision.route) {
    return tell<msg::ToRequest>(owner, [&](auto message) {
      message.setSequence(decision.id);
      wire::write(message.initRefused(), decision.route.error());
    });
  }
  const Route& route = *decision.route;
  std::vector<caf::actor> handles{workers_.find(route.decode), workers_.find(route.prefill)};
  const auto placed = Packet<msg::Placed>::make([&](msg::Placed::Builder out) {
    out.setSequence(decision.id);
    out.setDecode(route.decode);
    out.setPrefill(route.prefill);
    out.setContextTokens(dispatcher_.workers().at(route.decode).status().context_tokens);
    wire::fill(out.initFetches(route.fetches.size()), route.fetches, [&](auto entry, const Fetch& fetch) {
      entry.setHolder(fetch.holder);
      entry.setIsStore(fetch.is_store);
      entry.setEndBlock(fetch.end_block);
      handles.push_back(workers_.find(fetch.holder));
    });
  });
  send(owner, placed, std::move(handles));
}

// A stream has heartbeats only once it has begun, and from then on it cannot be refused with a status.
void RouterActor::accept_long_waiters() {
  const bool may_time_out = assignment().getRouters().getMaxWaitMs() > 0;
  const Time due = Clock::now() - longest_silent_wait;
  for (; !arrivals_.empty() && arrivals_.front().first <= due; arrivals_.pop_front()) {
    const auto owner = owners_.find(arrivals_.front().second);
    if (owner == owners_.end() || may_time_out) continue;
    if (!dispatcher_.can_serve()) return;
    auto* request = dynamic_cast<RequestActor*>(caf::actor_cast<caf::abstract_actor*>(owner->second));
    if (request != nullptr) post(owner->second, [request] { request->accept(); });
  }
}

void RouterActor::answer(msg::Query::Reader query, msg::Answer::Builder answer) {
  if (query.isTrace()) return log_.write_trace(query.getTrace(), answer);
  auto out = answer.initRouter();
  log_.write_summary(out);
  if (query.getWithMeasures()) parts_.desk->measures()->write(out.initMeasures());
  out.setQueued(static_cast<int32_t>(dispatcher_.queued()));
  out.setHealthy(parts_.desk->healthy());
  out.setContextTokens(parts_.desk->context_tokens());
  wire::fill(out.initPeers(dispatcher_.workers().size()), dispatcher_.workers(), [](auto entry, const auto& named) {
    const WorkerView& view = named.second;
    entry.setActor(named.first);
    entry.setPool(static_cast<msg::Pool>(view.status().pool));
    entry.setDraining(view.status().draining);
    entry.setSequences(view.load().sequences);
    entry.setTokensInFlight(view.load().tokens_in_flight);
    entry.setBacklogSeconds(view.backlog_seconds());
    entry.setCachedBlocks(view.cache_size());
  });
}

}  // namespace troupe
