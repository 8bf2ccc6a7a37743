#pragma once

#include <memory>

#include "api/generation.hpp"
#include "api/http/message.hpp"
#include "api/reply_format.hpp"

namespace troupe {

// A checked request, and how its client wants the reply.
struct Order {
  GenerationRequest request;
  bool streamed = false;
  std::unique_ptr<ReplyFormat> format;
};

// Starts the request and carries its events to the client. The ticket lives until the last event or a hang-up, so it
// may be destroyed on any thread, and inside a call of the request's own sink.
void relay(Generator& generator, Order order, const std::shared_ptr<Responder>& responder);

}  // namespace troupe
