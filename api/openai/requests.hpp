#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "api/field.hpp"
#include "api/http/message.hpp"
#include "api/relay.hpp"
#include "api/served_model.hpp"

// A request is either understood in full, or refused with the name of a field.
namespace troupe::openai {

struct RequestContext {
  const HttpRequest& http;
  std::string id;
  std::string tenant;
  std::shared_ptr<const ServedModel> model;
  int32_t context_tokens = 0;
};

Result<Order> read_chat_request(const Field& body, const RequestContext& context);
Result<Order> read_completion_request(const Field& body, const RequestContext& context);

}  // namespace troupe::openai
