// UCX takes SIGHUP and the crash signals as it loads, which is before any of Troupe's code can change its settings.
// This gives them back before main(), unless the user's environment asks UCX to have them.
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>

#include <cstdlib>
#include <span>

// CMakeLists.txt names this to the linker, which would otherwise leave it out.
extern "C" [[gnu::constructor]] void troupe_restore_signals() {
  const auto user_set = [](const char* name) { return std::getenv(name) != nullptr; };
  if (ucs_global_opts.debug_signo != 0 && !user_set("UCX_DEBUG_SIGNO")) {
    ucs_debug_disable_signal(static_cast<int>(ucs_global_opts.debug_signo));
  }
  if (ucs_global_opts.handle_errors != 0 && !user_set("UCX_HANDLE_ERRORS") && !user_set("UCX_ERROR_SIGNALS")) {
    const auto& taken = ucs_global_opts.error_signals;
    for (const int signal : std::span(taken.signals, taken.count)) ucs_debug_disable_signal(signal);
  }
}
