#include "tools/cli/chat/conversation.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/ids.hpp"
#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/chat/reply_printer.hpp"
#include "tools/cli/client/http_pool.hpp"
#include "tools/cli/client/reply_stream.hpp"

namespace troupe::cli {
namespace {

// A signal that comes just before a wait does not end it.
constexpr auto stop_delay = std::chrono::milliseconds(100);

Error with_remedy(Error error) {
  if (error.code == no_connection) error.message += "; if no cluster is running, start one with `troupe up`";
  return error;
}

std::string usage_in(const Json& chunk) {
  const Json& usage = member(chunk, "usage");
  return for_terminal(concat(shown(usage, "prompt_tokens"), " prompt tokens, ",
                             shown(member(usage, "prompt_tokens_details"), "cached_tokens"), " of them cached; ",
                             shown(usage, "completion_tokens"), " in the reply; request ", shown(chunk, "id")));
}

void take_chunk(const Json& chunk, Reply& reply, ReplyPrinter& printer) {
  const Json& delta = member(first_choice(chunk), "delta");
  const std::string reasoning = reasoning_in(delta), text = text_in(delta, "content");
  printer.print_reasoning(reasoning);
  printer.print_text(text);
  reply.reasoning += reasoning;
  reply.text += text;
  if (reply.finish_reason.empty()) reply.finish_reason = text_in(first_choice(chunk), "finish_reason");
  if (member(chunk, "usage").is_object()) reply.usage = usage_in(chunk);
}

Result<Reply> stream_reply(const Server& server, HttpPool::Exchange exchange,
                           const std::function<bool()>& should_stop) {
  const std::string url = server.url + exchange.path;
  Reply reply;
  ReplyPrinter printer;
  ReplyStream stream;
  const auto read = [&](std::string_view bytes) {
    while (stream.next(bytes)) take_chunk(stream.parse(), reply, printer);
    return !stream.failure() && std::cout.good();
  };
  bool ended = false;
  std::optional<Failure> failure;
  exchange.on_body = read;
  exchange.on_end = [&](std::optional<Failure> outcome) {
    failure = std::move(outcome);
    ended = true;
  };
  // Its end hangs up, which cancels the request.
  HttpPool pool(server);
  pool.start(std::move(exchange));
  while (!ended) {
    if (should_stop()) return Reply{reply.reasoning, reply.text, "stopped"};
    pool.advance(Clock::now() + stop_delay);
  }
  if (!std::cout) return unavailable("cannot write to standard output");
  if (!failure) {
    read(ReplyStream::last_bytes);
    stream.finish();
    failure = stream.failure();
  }
  if (!failure) return reply;
  return with_remedy(error_of(*failure, url)).coded(failure->code);
}

}  // namespace

Conversation::Conversation(Server server, ChatArguments given) : server_(std::move(server)), given_(std::move(given)) {
  reset();
}

Result<Conversation> Conversation::open(Server server, ChatArguments given) {
  if (given.model.empty()) {
    const auto model = find_model(server);
    if (!model) return with_remedy(model.error());
    given.model = *model;
  }
  return Conversation(std::move(server), std::move(given));
}

Status Conversation::say(const std::string& message, const std::function<bool()>& should_stop) {
  unanswered_ = message;
  HttpPool::Exchange exchange{"/chat/completions", request_body(message), {"x-session-affinity: " + affinity_}};
  Reply reply = TROUPE_TRY(stream_reply(server_, std::move(exchange), should_stop));
  if (reply.finish_reason == "length") std::cerr << "(the reply reached --max-tokens, or the end of the context)\n";
  if (reply.finish_reason == "stopped") {
    std::cerr << "(stopped)\n";
    if (reply.text.empty()) return {};
  }
  turns_.push_back({message, std::move(reply)});
  unanswered_.reset();
  return {};
}

Status Conversation::retry(const std::function<bool()>& should_stop) {
  if (unanswered_) return say(std::string(*unanswered_), should_stop);
  if (turns_.empty()) return bad_input("there is no message to send again");
  Turn last = std::move(turns_.back());
  turns_.pop_back();
  Status outcome = say(last.message, should_stop);
  if (std::exchange(unanswered_, std::nullopt)) turns_.push_back(std::move(last));
  return outcome;
}

Status Conversation::undo() {
  if (turns_.empty()) return bad_input("there is no turn to take back");
  turns_.pop_back();
  return {};
}

void Conversation::reset() {
  turns_.clear();
  affinity_ = "chat-" + random_hex(8);
}

Result<std::string> Conversation::last_usage() const {
  if (turns_.empty() || turns_.back().reply.usage.empty()) return bad_input("there is no reply with token counts");
  return turns_.back().reply.usage;
}

std::string Conversation::request_body(const std::string& message) const {
  Json messages = Json::array();
  const auto add = [&](const char* role, const std::string& text) {
    messages.push_back({{"role", role}, {"content", text}});
  };
  if (!given_.system.empty()) add("system", given_.system);
  for (const Turn& turn : turns_) {
    add("user", turn.message);
    add("assistant", turn.reply.text);
    // The template decides whether earlier reasoning is kept. If it is, so is the cache.
    if (!turn.reply.reasoning.empty()) messages.back()["reasoning_content"] = turn.reply.reasoning;
  }
  add("user", message);

  Json body = {{"model", given_.model}, {"messages", std::move(messages)}, {"stream", true}};
  body["stream_options"]["include_usage"] = true;
  if (given_.max_tokens) body["max_tokens"] = *given_.max_tokens;
  if (given_.temperature) body["temperature"] = *given_.temperature;
  if (given_.seed) body["seed"] = *given_.seed;
  return json_text(body);
}

}  // namespace troupe::cli
