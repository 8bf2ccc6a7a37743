#include "tools/cli/chat/input.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/units.hpp"
#include "text/utf8_stream.hpp"

namespace troupe::cli {
namespace {

// A router takes no larger body.
constexpr size_t max_input_bytes = 64 * MiB;
// A signal that comes just before a wait does not end it.
constexpr int stop_delay_ms = 200;

}  // namespace

Result<std::optional<std::string>> Input::read_line(const std::function<bool()>& should_stop) {
  size_t end = unread_.find('\n');
  while (end == std::string::npos && !ended_) {
    pollfd input{STDIN_FILENO, POLLIN};
    const bool is_ready = poll(&input, 1, stop_delay_ms) > 0;
    if (should_stop()) {
      unread_.clear();
      return std::nullopt;
    }
    const size_t searched = unread_.size();
    if (is_ready) TROUPE_TRY(read_more());
    end = unread_.find('\n', searched);
  }
  if (unread_.empty()) return std::nullopt;
  std::string line = unread_.substr(0, end);
  unread_.erase(0, line.size() + 1);
  return line;
}

Result<std::string> Input::read_all() {
  while (!ended_) TROUPE_TRY(read_more());
  return std::move(unread_);
}

Status Input::read_more() {
  std::array<char, 64 * KiB> bytes;
  const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
  if (count < 0) return bad_input("cannot read standard input: ", std::generic_category().message(errno));
  ended_ = count == 0;
  unread_.append(bytes.data(), count);
  if (unread_.size() > max_input_bytes) return bad_input("the input is over ", format_size(max_input_bytes));
  return {};
}

Result<std::string> as_message(std::string_view bytes) {
  if (bytes.find('\0') != std::string_view::npos || bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return bad_input("the input is not UTF-8 text; if it is UTF-16, pass it through `iconv -f UTF-16 -t UTF-8`");
  }
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; bytes.starts_with(mark)) bytes.remove_prefix(mark.size());
  bytes = bytes.substr(0, bytes.find_last_not_of("\r\n") + 1);
  std::string text;
  for (const char byte : bytes) {
    if (byte == '\n' && text.ends_with('\r')) text.pop_back();
    text += byte;
  }
  return to_valid_utf8(text);
}

}  // namespace troupe::cli
