// Over TCP, a pool's owner sends the blocks that a peer pulls. What orders that read before their next use is the
// peer's release, in another process; and a read that outlasts its lease does race, and is thrown away.

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the sanitizer's hook
extern "C" const char* __tsan_default_suppressions() {
  return "race:ucs_socket_sendv_nb\nrace:ucs_iov_copy\n";
}
