#pragma once

// What the user types or pipes in.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace troupe::cli {

// Standard input. No stream is used, since a stream's wait cannot be broken off.
class Input {
 public:
  // Without its line break. Nothing once the input has ended, or `should_stop` says yes.
  Result<std::optional<std::string>> read_line(const std::function<bool()>& should_stop);
  Result<std::string> read_all();

 private:
  Status read_more();

  std::string unread_;
  bool ended_ = false;
};

// UTF-8 with no byte order mark, CRLF or final line break. Other bytes become U+FFFD; binary data and UTF-16 are
// refused.
Result<std::string> as_message(std::string_view bytes);

}  // namespace troupe::cli
