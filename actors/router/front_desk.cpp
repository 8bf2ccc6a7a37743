#include "actors/router/front_desk.hpp"

#include <caf/actor_system.hpp>
#include <caf/send.hpp>

#include "actors/router/request_actor.hpp"
#include "actors/wire.hpp"
#include "kv/block_key.hpp"

namespace troupe {
namespace {

class ActorTicket : public Ticket {
 public:
  explicit ActorTicket(caf::actor request) : request_(std::move(request)) {}
  ~ActorTicket() override { caf::anon_send_exit(request_, caf::exit_reason::user_shutdown); }

 private:
  caf::actor request_;
};

}  // namespace

FrontDesk::FrontDesk(std::string router_id, std::shared_ptr<const Tokenizer> tokenizer, const Digest& model_key,
                     int32_t context_tokens)
    : router_id_(std::move(router_id)),
      tokenizer_(std::move(tokenizer)),
      model_key_(model_key),
      context_tokens_(context_tokens) {}

void FrontDesk::set_tenants(msg::RouterOrders::Reader orders) {
  std::map<Digest, std::string> tenants;
  for (const auto key : orders.getApiKeys()) tenants[wire::to_digest(key.getSha256())] = key.getTenant();
  const std::scoped_lock lock(mutex_);
  tenants_ = std::move(tenants);
}

std::unique_ptr<Ticket> FrontDesk::start(GenerationRequest request, EventSink sink) {
  const auto router = caf::actor_cast<caf::actor>(router_);
  return std::make_unique<ActorTicket>(router.home_system().spawn<RequestActor>(RequestParts{
      std::move(request), std::move(sink), tokenizer_, model_key_, router, router_id_, conversations_, measures_}));
}

// Comparing sums rather than keys leaks nothing through timing.
std::optional<std::string> FrontDesk::tenant_of(std::string_view api_key) const {
  const Digest sum = sha256(api_key);
  const std::scoped_lock lock(mutex_);
  if (tenants_.empty()) return "default";
  const auto tenant = tenants_.find(sum);
  return tenant == tenants_.end() ? std::nullopt : std::optional(tenant->second);
}

}  // namespace troupe
