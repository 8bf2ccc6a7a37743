#pragma once

// The server-sent events of one streamed reply, however they are cut into pieces.

#include <optional>
#include <string>
#include <string_view>

#include "text/json_parser.hpp"
#include "tools/cli/client/failure.hpp"

namespace troupe::cli {

class ReplyStream {
 public:
  // Read after the body, this ends an event that the server left open.
  static constexpr std::string_view last_bytes = "\n\n";

  // Takes from `bytes` until a chunk is whole. False once they are used up, or the stream has failed.
  bool next(std::string_view& bytes);
  const std::string& data() const { return data_; }
  // That chunk, or null if it is none. This also notices its error or finish reason.
  Json parse();
  // The body has ended. Fails unless the reply was whole.
  void finish();

  const std::optional<Failure>& failure() const { return failure_; }

 private:
  bool ends_chunk(std::string_view line);

  std::string partial_line_;
  std::string data_;
  std::string first_stray_line_;
  bool is_handed_out_ = false;  // data_
  bool has_events_ = false;
  bool is_whole_ = false;
  std::optional<Failure> failure_;
};

// Null if there is none.
const Json& first_choice(const Json& chunk);
// Under either of the names that servers give it.
std::string reasoning_in(const Json& delta);

}  // namespace troupe::cli
