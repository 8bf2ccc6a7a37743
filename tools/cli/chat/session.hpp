#pragma once

#include <optional>
#include <string>

#include "tools/cli/chat/conversation.hpp"

namespace troupe::cli {

// Takes a message or a /command a line, until the input ends. Ctrl-C ends only a reply or a line. A turn that fails is
// reported and the session goes on; without a terminal, it then fails at its end.
Status run_session(Conversation conversation, const std::optional<std::string>& first_message);

}  // namespace troupe::cli
