#pragma once

#include <atomic>
#include <caf/actor.hpp>
#include <caf/actor_addr.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "actors/router/measures.hpp"
#include "api/conversation_memory.hpp"
#include "api/generation.hpp"
#include "schema/control.capnp.h"
#include "text/tokenizer.hpp"

namespace troupe {

// Where the HTTP threads meet the actors: it starts request actors, and holds what the router actor last published.
class FrontDesk : public Generator {
 public:
  FrontDesk(std::string router_id, std::shared_ptr<const Tokenizer> tokenizer, const Digest& model_key,
            int32_t context_tokens);

  // Call this before any request.
  void attach(const caf::actor& router) { router_ = router.address(); }

  void set_healthy(bool healthy) { healthy_ = healthy; }
  void set_context_tokens(int32_t tokens) { context_tokens_ = tokens; }
  void set_tenants(msg::RouterOrders::Reader orders);

  const std::shared_ptr<Measures>& measures() const { return measures_; }

  std::unique_ptr<Ticket> start(GenerationRequest request, EventSink sink) override;
  bool healthy() const override { return healthy_; }
  int32_t context_tokens() const override { return context_tokens_; }
  std::optional<std::string> tenant_of(std::string_view api_key) const override;

 private:
  std::string router_id_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  Digest model_key_;
  std::shared_ptr<ConversationMemory> conversations_ = std::make_shared<ConversationMemory>();
  std::shared_ptr<Measures> measures_ = std::make_shared<Measures>();
  caf::actor_addr router_;  // weak, since the router holds this object
  std::atomic<bool> healthy_ = false;
  std::atomic<int32_t> context_tokens_;
  mutable std::mutex mutex_;
  std::map<Digest, std::string> tenants_;  // by the key's SHA-256 sum; with none, no key is asked for
};

}  // namespace troupe
