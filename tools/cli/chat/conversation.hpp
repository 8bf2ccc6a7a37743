#pragma once

// A history, and the server that continues it. A turn that fails leaves the history as it was.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/cli/chat/chat.hpp"
#include "tools/cli/client/server.hpp"

namespace troupe::cli {

// The code of the error when the history and the message outgrow the model's context.
inline constexpr const char* context_is_full = "context_length_exceeded";

struct Reply {
  std::string reasoning;
  std::string text;
  std::string finish_reason;
  std::string usage;  // in words
};

class Conversation {
 public:
  // Asks the server for its model, unless one is given.
  static Result<Conversation> open(Server server, ChatArguments given);

  // Prints the reply as it comes. Once `should_stop` says yes, the text so far is the reply.
  Status say(const std::string& message, const std::function<bool()>& should_stop);
  // Says the last message again, in place of its turn if it had one.
  Status retry(const std::function<bool()>& should_stop);
  Status undo();
  void reset();
  void set_system(std::string text) { given_.system = std::move(text); }

  const std::string& model() const { return given_.model; }
  bool is_empty() const { return turns_.empty(); }
  Result<std::string> last_usage() const;

 private:
  struct Turn {
    std::string message;
    Reply reply;
  };

  Conversation(Server server, ChatArguments given);
  std::string request_body(const std::string& message) const;

  Server server_;
  ChatArguments given_;
  std::string affinity_;
  std::vector<Turn> turns_;
  std::optional<std::string> unanswered_;
};

}  // namespace troupe::cli
