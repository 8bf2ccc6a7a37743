#pragma once

// One reply's text on standard output, and its reasoning on standard error. Of control characters, only line breaks and
// tabs pass, even into a pipe, since that may end at a terminal too.

#include <cstdint>
#include <string_view>

namespace troupe::cli {

class ReplyPrinter {
 public:
  ReplyPrinter() = default;
  // Ends the line.
  ~ReplyPrinter() { end_line(); }
  ReplyPrinter(const ReplyPrinter&) = delete;
  ReplyPrinter& operator=(const ReplyPrinter&) = delete;

  void print_reasoning(std::string_view text);
  void print_text(std::string_view text);

 private:
  enum class Part : uint8_t { none, reasoning, text };

  void end_line();

  Part part_ = Part::none;
  bool in_line_ = false;
};

}  // namespace troupe::cli
