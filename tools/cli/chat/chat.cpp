#include "tools/cli/chat/chat.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "tools/cli/admin/cluster_file.hpp"
#include "tools/cli/chat/input.hpp"
#include "tools/cli/chat/session.hpp"
#include "tools/cli/options.hpp"

namespace troupe::cli {
namespace {

Result<Address> find_router(const ClusterConfig& config) {
  Address address = config.listen;
  if (address.port == 0) return bad_input("`listen` has port 0; give the address that `up` logged with --url");
  if (is_wildcard(address)) {
    const std::string& node = config.pools.at(Pool::router).nodes.front();
    address.host = std::ranges::find(config.nodes, node, &NodeConfig::name)->address.host;
  }
  return address;
}

Result<Server> find_server(const std::string& file, const ChatArguments& given) {
  Server server{.timeout = TROUPE_TRY(read_time("--timeout", given.timeout))};
  std::string key = given.api_key;
  if (given.url) {
    if (!file.empty()) return bad_input("give -f or --url, not both");
    server.url = TROUPE_TRY(of_option("--url", api_root(*given.url)));
  } else {
    const auto config = find_cluster(file);
    if (!config && file.empty() && config.error().kind == ErrorKind::not_found) {
      return not_found(config.error().message, ", or its address with --url 127.0.0.1:8000");
    }
    if (!config) return config.error();
    server.url = concat("http://", to_string(TROUPE_TRY(find_router(*config))), "/v1");
    if (key.empty() && !config->api_keys.empty()) key = config->api_keys.front().key;
  }
  TROUPE_TRY(add_api_key(server, key));
  return server;
}

// Not a terminal or a socket, which a caller may leave open with nothing to say.
bool input_is_piped() {
  struct stat input{};
  return fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode));
}

// A pipe that was only inherited would look like a server that hangs.
void explain_a_long_wait() {
  constexpr int patience_ms = 3000;
  if (pollfd input{STDIN_FILENO, POLLIN}; poll(&input, 1, patience_ms) == 0) {
    std::cerr << "(waiting for piped input; give </dev/null if there is none)\n";
  }
}

Result<std::string> only_message(const ChatArguments& given) {
  std::string message = TROUPE_TRY(as_message(given.prompt.value_or("")));
  if (!given.prompt || input_is_piped()) {
    if (given.prompt) explain_a_long_wait();
    const std::string bytes = TROUPE_TRY(Input().read_all());
    const std::string piped = TROUPE_TRY(as_message(bytes));
    message += (message.empty() || piped.empty() ? "" : "\n\n") + piped;
  }
  if (message.empty()) return bad_input("there is nothing to send; give a PROMPT, pipe one in, or use a terminal");
  return message;
}

}  // namespace

Status run_chat(const std::string& file, const ChatArguments& given) {
  const Server server = TROUPE_TRY(find_server(file, given));
  if (given.interactive || (!given.prompt && isatty(STDIN_FILENO) == 1)) {
    return run_session(TROUPE_TRY(Conversation::open(server, given)), given.prompt);
  }
  const std::string message = TROUPE_TRY(only_message(given));
  return TROUPE_TRY(Conversation::open(server, given)).say(message, [] { return false; });
}

}  // namespace troupe::cli
