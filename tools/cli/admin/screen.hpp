#pragma once

// The whole terminal, borrowed. It is given back as it was found, after a signal to end too. One may exist at a time.

#include <termios.h>

#include <array>
#include <csignal>
#include <optional>
#include <string>

#include "base/clock.hpp"

namespace troupe::cli {

class Screen {
 public:
  Screen();
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  // Cut to the terminal's size.
  static void draw(const std::string& text);
  // Whether q, Ctrl-C or a signal to end has come, now or earlier. Waits until `deadline` for one.
  bool quit_by(Time deadline);

 private:
  static constexpr std::array ending_signals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

  std::optional<termios> saved_keyboard_;
  std::array<struct sigaction, ending_signals.size()> saved_actions_{};
  bool quit_ = false;
};

}  // namespace troupe::cli
