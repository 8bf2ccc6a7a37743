#include "tools/cli/chat/reply_printer.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "tools/cli/admin/layout.hpp"

namespace troupe::cli {
namespace {

std::string prose(std::string_view text) {
  // The two joiners are part of emoji, and of the spelling of several scripts.
  constexpr std::array<std::string_view, 5> spared{"\n", "\t", "\r", "\u200c", "\u200d"};
  std::string safe;
  for (size_t at = 0; at < text.size();) {
    const auto* found = std::ranges::find_if(spared, [&](auto one) { return text.substr(at).starts_with(one); });
    if (found == spared.end()) {
      ++at;
      continue;
    }
    // A carriage return would let the rest of the line write over its start.
    safe.append(for_terminal(text.substr(0, at))).append(*found == "\r" ? "" : *found);
    text.remove_prefix(std::exchange(at, 0) + found->size());
  }
  return safe + for_terminal(text);
}

bool can_dim() {
  const char* no_colour = std::getenv("NO_COLOR");
  return isatty(STDERR_FILENO) == 1 && (no_colour == nullptr || *no_colour == '\0');
}

}  // namespace

void ReplyPrinter::print_reasoning(std::string_view text) {
  if (text.empty()) return;
  std::string shown = prose(text);
  if (part_ != Part::reasoning) {
    end_line();
    shown.insert(0, "Thinking: ");
  }
  std::cerr << (can_dim() ? "\x1b[2m" + shown + "\x1b[0m" : shown);
  part_ = Part::reasoning;
  in_line_ = !text.ends_with('\n');
}

void ReplyPrinter::print_text(std::string_view text) {
  if (text.empty()) return;
  if (part_ == Part::reasoning) {
    end_line();
    std::cerr << '\n';
  }
  std::cout << prose(text) << std::flush;
  part_ = Part::text;
  in_line_ = !text.ends_with('\n');
}

void ReplyPrinter::end_line() {
  if (std::exchange(in_line_, false)) (part_ == Part::text ? std::cout : std::cerr) << '\n' << std::flush;
}

}  // namespace troupe::cli
