#pragma once

#include <string>
#include <string_view>

#include "tools/cli/bench/record.hpp"
#include "tools/cli/client/reply_stream.hpp"

namespace troupe::bench {

// Reads a streamed reply into a record.
class ReplyReader {
 public:
  explicit ReplyReader(bool keeps_text) : keeps_text_(keeps_text) {}

  // False once the record has failed.
  bool read(std::string_view bytes, double now, Record& record);
  // The body has ended. Leaves the record completed or failed.
  void finish(double now, Record& record);

 private:
  bool is_sound(Record& record) const;
  void read_chunk(double now, Record& record);
  void remember_frame(const std::string& text);
  std::string_view text_in_same_frame() const;

  bool keeps_text_;
  cli::ReplyStream stream_;
  // Most events differ from the one before only in their text, and need no parsing. These stood around that text.
  std::string before_text_;
  std::string after_text_;
};

}  // namespace troupe::bench
