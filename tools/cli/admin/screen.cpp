#include "tools/cli/admin/screen.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <sstream>

namespace troupe::cli {
namespace {

// The alternate screen, with no cursor and no wrapping of long lines.
constexpr const char* enter_screen = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr const char* leave_screen = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr const char* go_home = "\x1b[H";
constexpr const char* clear_line = "\x1b[2K";
constexpr const char* clear_rest = "\x1b[J";

std::atomic<bool> signalled = false;

}  // namespace

Screen::Screen() {
  signalled = false;
  struct sigaction action{};
  action.sa_handler = [](int) { signalled = true; };
  for (size_t i = 0; i < ending_signals.size(); ++i) sigaction(ending_signals[i], &action, &saved_actions_[i]);

  if (termios keyboard{}; tcgetattr(STDIN_FILENO, &keyboard) == 0) {
    saved_keyboard_ = keyboard;
    keyboard.c_lflag &= ~(ICANON | ECHO);
    keyboard.c_cc[VMIN] = 1;
    keyboard.c_cc[VSUSP] = _POSIX_VDISABLE;  // Ctrl-Z would leave the shell on this screen
    tcsetattr(STDIN_FILENO, TCSANOW, &keyboard);
  }
  std::cout << enter_screen << std::flush;
}

Screen::~Screen() {
  std::cout << leave_screen << std::flush;
  if (saved_keyboard_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*saved_keyboard_);
  for (size_t i = 0; i < ending_signals.size(); ++i) sigaction(ending_signals[i], &saved_actions_[i], nullptr);
}

void Screen::draw(const std::string& text) {
  winsize size{};
  const int rows = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row : 24;
  std::istringstream lines(text);
  std::string frame = go_home, line;
  // The last row stays empty, as a line break there would scroll.
  for (int row = 1; row < rows && std::getline(lines, line); ++row) frame += clear_line + line + '\n';
  std::cout << frame << clear_rest << std::flush;
}

bool Screen::quit_by(Time deadline) {
  while (!quit_ && !signalled) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    pollfd keyboard{saved_keyboard_ ? STDIN_FILENO : -1, POLLIN};
    const int ready = poll(&keyboard, 1, static_cast<int>(std::max(0L, left)));
    if (ready == 0) return false;
    char key = 0;
    if (ready > 0) quit_ = read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q';
  }
  return true;
}

}  // namespace troupe::cli
