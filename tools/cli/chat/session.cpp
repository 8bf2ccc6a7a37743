#include "tools/cli/chat/session.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <iostream>

#include "cluster/spelling.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/chat/input.hpp"

namespace troupe::cli {
namespace {

constexpr std::string_view fence = R"(""")";
// Linux drops the rest of a longer one.
constexpr size_t longest_typed_line = 4095;

std::atomic<bool> interrupted = false;

bool is_interrupted() {
  return interrupted;
}

class Session {
 public:
  explicit Session(Conversation conversation) : conversation_(std::move(conversation)) {}

  Status run(const std::optional<std::string>& first_message) {
    if (is_typed_) std::cerr << for_terminal(conversation_.model()) << ". /help lists commands; Ctrl-D ends.\n";
    if (first_message) report(say(*first_message));
    while (!ended_ && std::cout) {
      interrupted = false;
      const auto line = TROUPE_TRY(read_line("> "));
      if (line) report(take(*line));
    }
    if (is_typed_ || !failed_) return {};
    return Error{*failed_, "not every line succeeded"};
  }

 private:
  struct Command {
    std::string_view name;
    const char* meaning;
    Status (*run)(Session& session, const std::string& rest);
  };
  static const std::array<Command, 7> commands;

  // Nothing after Ctrl-C, or at the end.
  Result<std::optional<std::string>> read_line(const char* prompt) {
    if (is_typed_) std::cerr << prompt;
    auto line = input_.read_line(is_interrupted);
    if (line && *line) return line;
    ended_ = !is_interrupted();
    if (is_typed_) std::cerr << '\n';
    return line;
  }

  Result<std::string> text_of(const std::string& line) const {
    if (!is_typed_ || line.size() < longest_typed_line) return as_message(line);
    return bad_input("a terminal cuts a line at ", longest_typed_line,
                     " bytes, so nothing was sent; break it into lines between two ", fence, ", or pipe it in");
  }

  Status take(const std::string& line) {
    const std::string text = TROUPE_TRY(text_of(line));
    if (text == fence) return say_fenced_lines();
    const std::string word = text.substr(0, text.find(' '));
    // A path such as /etc/hosts begins a message.
    if (!word.starts_with('/') || word.find('/', 1) != std::string::npos) return say(text);
    std::array<std::string_view, commands.size()> names;
    std::ranges::transform(commands, names.begin(), &Command::name);
    const size_t index = TROUPE_TRY(choose(word, names));
    return commands.at(index).run(*this, text.substr(std::min(text.size(), word.size() + 1)));
  }

  Status say_fenced_lines() {
    std::string message;
    Status sound;
    // Read to the fence whatever is wrong, or the rest would be taken for messages.
    while (const auto line = TROUPE_TRY(read_line(". "))) {
      const auto text = text_of(*line);
      if (text && *text == fence) return sound ? say(message) : sound;
      if (text) {
        message += *text + '\n';
      } else {
        sound = text.error();
      }
    }
    return is_interrupted() ? Status() : bad_input("there is no closing ", fence, ", so nothing was sent");
  }

  Status say(const std::string& bytes) {
    const std::string message = TROUPE_TRY(as_message(bytes));
    if (message.find_first_not_of(" \t\n") == std::string::npos) return {};
    return conversation_.say(message, is_interrupted);
  }

  void report(const Status& outcome) {
    if (outcome) return;
    const Error& error = outcome.error();
    failed_ = error.kind;
    std::cerr << "troupe: " << error.message;
    if (error.code == context_is_full && !conversation_.is_empty()) std::cerr << "; /undo or /reset makes room";
    if (error.kind == ErrorKind::unavailable) std::cerr << "; /retry sends it again";
    std::cerr << '\n';
  }

  static Status notice(const std::string& text) {
    std::cerr << text << '\n';
    return {};
  }

  Conversation conversation_;
  Input input_;
  bool is_typed_ = isatty(STDIN_FILENO) == 1;
  bool ended_ = false;
  std::optional<ErrorKind> failed_;
};

const std::array<Session::Command, 7> Session::commands{{
    {"/reset", "Forget the history, but not the system prompt",
     [](Session& session, const std::string&) {
       session.conversation_.reset();
       return notice("(the history is forgotten)");
     }},
    {"/undo", "Take back the last turn",
     [](Session& session, const std::string&) -> Status {
       TROUPE_TRY(session.conversation_.undo());
       return notice("(the last turn is forgotten)");
     }},
    {"/retry", "Send the last message again",
     [](Session& session, const std::string&) { return session.conversation_.retry(is_interrupted); }},
    {"/system", "Make the rest of the line the system prompt",
     [](Session& session, const std::string& rest) {
       session.conversation_.set_system(rest);
       return notice(rest.empty() ? "(the system prompt is removed)" : "(the system prompt is set)");
     }},
    {"/usage", "Show the last reply's token counts, and its id for `troupe trace`",
     [](Session& session, const std::string&) -> Status {
       return notice(TROUPE_TRY(session.conversation_.last_usage()));
     }},
    {"/help", "Show this",
     [](Session&, const std::string&) {
       std::vector<Row> rows{{std::string(fence), "Begin and end a message of several lines"}};
       for (const Command& command : commands) rows.push_back({std::string(command.name), command.meaning});
       return notice(aligned(rows) + "Ctrl-C stops a reply.");
     }},
    {"/exit", "End, as Ctrl-D does",
     [](Session& session, const std::string&) {
       session.ended_ = true;
       return Status();
     }},
}};

}  // namespace

Status run_session(Conversation conversation, const std::optional<std::string>& first_message) {
  // With a script for input there is no prompt to return to, so there Ctrl-C ends the program as usual.
  if (isatty(STDIN_FILENO) == 1) std::signal(SIGINT, [](int) { interrupted = true; });
  return Session(std::move(conversation)).run(first_message);
}

}  // namespace troupe::cli
