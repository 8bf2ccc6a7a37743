#include "actors/node/children.hpp"

#include <spdlog/spdlog.h>

#include "actors/control_wire.hpp"
#include "actors/process/child_main.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

using ReportedLife = msg::NodeReport::Life;

// A frozen child may yet wake with its cache, so it is given this long before it is replaced.
constexpr Duration longest_silence = std::chrono::seconds(60);
// Followers end with their leader, so those that it last had are most likely ending too.
constexpr Duration wait_for_new_followers = std::chrono::seconds(10);

// `move` changes a worker's pool and nothing else.
bool needs_new_process(msg::ActorSpec::Reader from, msg::ActorSpec::Reader to) {
  const ActorPlan wanted = wire::read(to);
  return needs_restart(wanted.pool, wire::read(from).settings, wanted.settings);
}

std::vector<Address> followers_in(msg::ActorSpec::Reader spec) {
  std::vector<Address> addresses;
  for (const auto follower : spec.getFollowers()) addresses.push_back(wire::read(follower.getAddress()));
  return addresses;
}

// A worker's default kv_cache is a share of the memory that is left, and a draft model gets a GPU that no worker needs.
enum class Turn : uint8_t { fixed_memory, workers, draft_models };

Turn turn_of(const Children::Child& child) {
  if (!child.is_worker()) return Turn::fixed_memory;
  return child.is_drafter() ? Turn::draft_models : Turn::workers;
}

}  // namespace

bool Children::Child::is_worker() const {
  return wire::runs_model(*spec);
}

Children::Children(const NodeFacts& node, std::optional<Listener> listen, std::optional<Listener> admin)
    : node_(node), listen_(std::move(listen)), admin_(std::move(admin)) {
  if (!admin_) return;
  children_[controller_id].spec = Packet<msg::ActorSpec>::make([&](msg::ActorSpec::Builder spec) {
    spec.setId(controller_id);
    spec.setPool(msg::Pool::CONTROLLER);
    spec.setNode(node.name);
  });
}

void Children::obey(Packet<msg::Orders> orders) {
  // A cluster that was started afresh may use an old id for something else.
  const bool same_model = Packet<msg::ModelIdentity>::copy_of((*orders).getIdentity()) ==
                          Packet<msg::ModelIdentity>::copy_of((*orders_).getIdentity());
  orders_ = std::move(orders);
  for (auto& [id, child] : children_) child.dismissed = id != controller_id;
  for (const auto spec : (*orders_).getActors()) {
    Child& child = children_[spec.getId()];
    if (!same_model || needs_new_process(*child.spec, spec)) {
      child.process.kill();
      child.allotment = {};
    }
    child.spec = Packet<msg::ActorSpec>::copy_of(spec);
    child.dismissed = false;
  }
  for (const auto& [id, child] : children_) {
    if (child.dismissed) child.process.kill();
  }
  share_cores_out();
}

void Children::share_cores_out() {
  std::vector<Child*> workers;
  std::vector<CoreDemand> demands;
  for (auto& [id, child] : children_) {
    if (!child.is_worker() || child.dismissed) continue;
    workers.push_back(&child);
    const int32_t threads = (*child.spec).getThreads();
    const int32_t ranks = wire::shard_of(*child.spec).parallelism.ranks();
    demands.push_back(
        {threads == 0 ? 0 : std::max(1, threads / ranks), wire::to_vector<int32_t>((*child.spec).getCpus())});
  }
  const std::vector<CoreShare> shares = share_cores(demands, node_.machine.cores);
  for (size_t i = 0; i < workers.size(); ++i) workers[i]->share = shares[i];
}

Status Children::supervise(Time now) {
  Status outcome;
  for (auto& [id, child] : children_) {
    if (Status reaped = reap(id, child, now); !reaped) outcome = reaped;
    if (child.silent_since && now - *child.silent_since >= longest_silence) {
      child.silent_since.reset();
      child.process.kill();
    }
  }
  std::erase_if(children_, [](const auto& entry) { return entry.second.dismissed && !entry.second.process.running(); });
  // With no router to accept them, connections would hang instead of being refused.
  const auto accepts = [](const auto& entry) {
    const auto spec = *entry.second.spec;
    return spec.getPool() == msg::Pool::ROUTER && spec.getGoal() == msg::ActorSpec::Goal::SERVE;
  };
  if ((*orders_).hasNode() && std::ranges::none_of(children_, accepts)) listen_.reset();

  for (const Turn turn : {Turn::fixed_memory, Turn::workers, Turn::draft_models}) {
    for (auto& [id, child] : children_) {
      if (turn_of(child) != turn || due_at(child) > now) continue;
      if (Status started = start(id, child, now); !started) outcome = started;
    }
  }
  return outcome;
}

Status Children::start(const std::string& id, Child& child, Time now) {
  if (const Status started = child.process.started(launch(child), now); !started) {
    child.life = ReportedLife::FAILED;
    child.error = started.error().message;
    child.allotment = {};
    return started.error().within(id);
  }
  if (child.life != ReportedLife::FAILED) child.life = ReportedLife::STARTING;
  return {};
}

Status Children::reap(const std::string& id, Child& child, Time now) {
  const auto ending = child.process.reap(now);
  if (!ending) return {};
  child.actor = nullptr;
  child.status = {};
  child.silent_since.reset();
  child.allotment.promised_bytes = 0;
  child.led_at = now;
  if (const auto failure = Packet<msg::Error>::parse(read_all(child.failure_file.get()));
      failure && (**failure).hasMessage()) {
    child.life = ReportedLife::FAILED;
    child.error = (**failure).getMessage();
    return wire::read(**failure).within(id);
  }
  const bool was_starting = std::exchange(child.life, ReportedLife::DOWN) == ReportedLife::STARTING;
  child.error = "it " + *ending;
  if (child.dismissed || stopping_) return {};
  if (was_starting) return unavailable(id, ' ', *ending, " while starting");
  spdlog::warn("{} {}; starting it again", id, *ending);
  return {};
}

// A leader starts only once its followers are up.
Time Children::due_at(const Child& child) const {
  if (child.process.running() || child.dismissed || stopping_) return Time::max();
  if (child.is_follower() || wire::shard_of(*child.spec).parallelism.ranks() == 1) return child.process.next_start();
  const std::vector<Address> followers = followers_in(*child.spec);
  if (followers.empty()) return Time::max();
  const bool all_new = std::ranges::find_first_of(followers, child.led) == followers.end();
  return std::max(child.process.next_start(), all_new ? Time() : child.led_at + wait_for_new_followers);
}

std::vector<Holder> Children::holders() const {
  std::vector<Holder> all;
  all.reserve(children_.size());
  for (const auto& [id, child] : children_) all.push_back({*child.spec, &child.allotment});
  return all;
}

Result<Subprocess> Children::launch(Child& child) {
  const auto spec = *child.spec;
  const bool is_controller = spec.getPool() == msg::Pool::CONTROLLER;
  const auto devices = TROUPE_TRY(allotter_.choose_devices(spec, holders()));
  for (const auto& [id, device] : devices) children_.at(id).allotment.device = device;
  TROUPE_TRY(allotter_.allot(spec, child.allotment, holders()));
  child.led = followers_in(spec);
  if (spec.getPool() == msg::Pool::ROUTER && !listen_) listen_ = TROUPE_TRY(bind_listener(node_.config.listen));

  child.assignment = assignment_of(child);
  const auto launch = Packet<msg::Launch>::make([&](msg::Launch::Builder out) {
    out.setSpec(spec);
    out.getSpec().setKvCacheBytes(child.allotment.kv_bytes);
    if (child.allotment.device) out.setGpu(child.allotment.device->gpu.value_or(-1));
    out.setAssignment(*child.assignment);
    out.setIdentity(is_controller ? *node_.identity : (*orders_).getIdentity());
    node_.tell_child(out);
  });
  const kj::AutoCloseFd launch_file = TROUPE_TRY(memory_file(launch.bytes()));
  child.failure_file = TROUPE_TRY(memory_file());
  std::map<int, int> descriptors{{launch_descriptor, launch_file.get()},
                                 {failure_descriptor, child.failure_file.get()}};
  if (is_controller || spec.getPool() == msg::Pool::ROUTER) {
    descriptors[socket_descriptor] = (is_controller ? admin_ : listen_)->fd();
  }
  if (child.allotment.weights) descriptors[weights_descriptor] = child.allotment.weights->file.get();
  // This very binary, even if its file has been replaced since.
  return Subprocess::start("/proc/self/exe", {"troupe", "actor", spec.getId()}, descriptors);
}

std::optional<Time> Children::next_deadline() const {
  Time soonest = Time::max();
  for (const auto& [id, child] : children_) {
    soonest = std::min(soonest, due_at(child));
    if (child.silent_since) soonest = std::min(soonest, *child.silent_since + longest_silence);
  }
  return soonest == Time::max() ? std::nullopt : std::optional(soonest);
}

bool Children::heard_from(const caf::actor& actor, msg::ChildStatus::Reader status) {
  const auto entry = children_.find(status.getId());
  if (entry == children_.end() || entry->second.process.pid() != status.getPid()) return false;
  Child& child = entry->second;
  // An assignment may have been lost with the connection.
  if (std::exchange(child.actor, actor) != actor) child.assignment = {};
  child.life = ReportedLife::UP;
  child.error.clear();
  child.silent_since.reset();
  child.status = Packet<msg::ChildStatus>::copy_of(status);
  return true;
}

void Children::lost(const caf::actor_addr& actor, Time now) {
  for (auto& [id, child] : children_) {
    if (!child.actor || child.actor != actor) continue;
    child.actor = nullptr;
    child.status = {};
    child.life = ReportedLife::DOWN;
    child.error = "it does not answer";
    child.silent_since = now;
    // The rest of its replica has ended, so it has nothing to come back to.
    if (wire::shard_of(*child.spec).parallelism.ranks() > 1) child.process.kill();
  }
}

Packet<msg::Assignment> Children::assignment_of(const Child& child) const {
  const auto spec = *child.spec;
  return Packet<msg::Assignment>::make([&](msg::Assignment::Builder out) {
    const bool is_router = spec.getPool() == msg::Pool::ROUTER;
    const bool store_stopping = child.is_store() && stores_draining_;
    out.setPool(spec.getPool());
    out.setDraining(spec.getGoal() != msg::ActorSpec::Goal::SERVE || (is_router && stopping_) ||
                    ((child.is_worker() || child.is_drafter()) && workers_draining_) || store_stopping);
    out.setStopping(store_stopping);
    out.setRetiring(spec.getGoal() == msg::ActorSpec::Goal::RETIRE);
    out.setThreads(child.share.threads);
    out.setCores(wire::array(child.share.cores));
    if (is_router) out.setRouters((*orders_).getRouters());
    const bool leads = child.is_worker() && !child.is_follower() && !child.is_drafter();
    if (leads || child.is_store()) out.setStores((*orders_).getStores());
    if (leads) out.setDrafts((*orders_).getDrafts());
  });
}

std::vector<const Children::Child*> Children::reassign() {
  std::vector<const Child*> changed;
  for (auto& [id, child] : children_) {
    if (!child.is_up() || child.dismissed) continue;
    const auto before = std::exchange(child.assignment, assignment_of(child));
    if (before != child.assignment) changed.push_back(&child);
  }
  return changed;
}

void Children::drain_routers() {
  stopping_ = true;
  listen_.reset();
}

bool Children::all_settled() const {
  return std::ranges::all_of(children_, [this](const auto& entry) {
    const auto status = *entry.second.status;
    if (entry.second.is_store() != stores_draining_) return true;
    return entry.first == controller_id || !entry.second.is_up() || (status.getDraining() && status.getSettled());
  });
}

uint64_t Children::promised_bytes() const {
  return troupe::promised_bytes(holders());
}

bool Children::serving() const {
  return (*orders_).getRouters().getWhole() && std::ranges::all_of(children_, [](const auto& entry) {
           return (*entry.second.spec).getPool() != msg::Pool::ROUTER || (*entry.second.status).getRouted();
         });
}

}  // namespace troupe
