// What having a UCX transport does to a process and its machine.
#include <gmock/gmock.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "tests/support/results.hpp"
#include "tests/ucx/peer_process.hpp"

namespace troupe::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string status_field(pid_t pid, const std::string& name) {
  std::ifstream status(concat("/proc/", pid, "/status"));
  std::string word;
  while (status >> word && word != name) continue;
  status >> word;
  return word;
}

uint64_t resident_bytes(pid_t pid) {
  return std::stoull(status_field(pid, "VmRSS:")) * KiB;
}

bool catches(pid_t pid, int signal) {
  return (std::stoull(status_field(pid, "SigCgt:"), nullptr, 16) >> (signal - 1) & 1U) != 0;
}

uint64_t system_v_bytes_made_by(pid_t pid) {
  std::ifstream table("/proc/sysvipc/shm");
  uint64_t total = 0;
  for (std::string line; std::getline(table, line);) {
    std::string skipped;
    uint64_t bytes = 0;
    pid_t creator = 0;
    std::istringstream(line) >> skipped >> skipped >> skipped >> bytes >> creator;
    if (creator == pid) total += bytes;
  }
  return total;
}

class CapturedLog {
 public:
  CapturedLog() {
    spdlog::set_default_logger(
        std::make_shared<spdlog::logger>("captured", std::make_shared<spdlog::sinks::ostream_sink_mt>(text_)));
  }
  ~CapturedLog() { spdlog::set_default_logger(before_); }
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
  std::shared_ptr<spdlog::logger> before_ = spdlog::default_logger();
};

// A sanitizer would catch these signals itself.
struct UcxSignals : testing::Test {
  static constexpr const char* uncaught = "handle_segv=0 handle_sigbus=0 handle_sigfpe=0";
  const ScopedVariable address_sanitizer{"ASAN_OPTIONS", uncaught};
  const ScopedVariable thread_sanitizer{"TSAN_OPTIONS", uncaught};
};

TEST_F(UcxSignals, StayWithTheProcess) {
  const PeerProcess peer;
  for (const int signal : {SIGHUP, SIGSEGV, SIGBUS, SIGILL, SIGFPE})
    EXPECT_FALSE(catches(peer.pid(), signal)) << signal;
}

TEST_F(UcxSignals, GoToUcxWhenTheUserNamesThem) {
  const ScopedVariable signals("UCX_ERROR_SIGNALS", "SEGV");
  const PeerProcess peer;
  EXPECT_TRUE(catches(peer.pid(), SIGSEGV));
  EXPECT_FALSE(catches(peer.pid(), SIGHUP));
}

TEST(UcxProcess, ListensOnlyOnLoopback) {
  const PeerProcess peer;
  EXPECT_THAT(listening_addresses(peer.pid()),
              testing::AllOf(Not(testing::IsEmpty()), testing::Each(testing::StartsWith("0100007F:"))));
}

TEST(UcxProcess, TakesAnyNameOfAnInterfaceAndNoOther) {
  for (const char* host : {"localhost", "127.0.1.1"}) EXPECT_TRUE(make_ucx_transport({MiB, host})) << host;
  EXPECT_THAT(make_ucx_transport({MiB, "0.0.0.0"}), FailsWith("has the address 0.0.0.0"));
}

TEST(UcxProcess, LetsTheUsersSettingsWin) {
  for (const char* name : {"UCX_SYSV_ERROR_HANDLING", "UCX_MM_ERROR_HANDLING"}) {
    const ScopedVariable setting(name, "n");
    const PeerProcess peer;
    const auto transport = must(make_ucx_transport({MiB}));
    must(start_pull(*transport, peer.address(), {{0, 0, 8}}).get());
    EXPECT_EQ(transport->links().at(0).transport, "tcp") << name;
  }
}

TEST(UcxProcess, TouchesOnlyThePagesInUse) {
  const uint64_t before = resident_bytes(getpid());
  const PeerProcess peer;
  const auto transport = must(make_ucx_transport({test_pool_bytes}));
  must(start_pull(*transport, peer.address(), {whole_pattern}).get());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(transport->pool().data()) % sysconf(_SC_PAGESIZE), 0U);
  EXPECT_LT(resident_bytes(getpid()), before + test_pool_bytes / 8);
  EXPECT_LT(resident_bytes(peer.pid()), test_pool_bytes / 8);
}

TEST(UcxProcess, LeavesNoMemoryBehindOnceKilledAndForgotten) {
  PeerProcess peer;
  const pid_t pid = peer.pid();
  const auto transport = must(make_ucx_transport({MiB}));
  must(start_pull(*transport, peer.address(), {{0, 0, 8}}).get());
  EXPECT_GE(system_v_bytes_made_by(pid), test_pool_bytes);
  std::ostringstream mappings;
  mappings << std::ifstream(concat("/proc/", pid, "/maps")).rdbuf();
  EXPECT_THAT(mappings.str(), Not(HasSubstr("/dev/shm")));

  peer.end_with(SIGKILL);
  transport->forget(peer.address().incarnation);
  const Time deadline = Clock::now() + std::chrono::minutes(1);
  while (system_v_bytes_made_by(pid) > 0 && Clock::now() < deadline) sched_yield();
  EXPECT_EQ(system_v_bytes_made_by(pid), 0U);
}

TEST(UcxProcess, AFailedAllocationIsOneError) {
  const CapturedLog log;
  EXPECT_THAT(make_ucx_transport({GiB * GiB}), FailsWith("cannot allocate a KV pool of"));
  EXPECT_THAT(make_ucx_transport({0}), FailsWith("empty"));
  EXPECT_EQ(log.text(), "");
}

TEST(UcxProcess, StartsWithoutAWordOnEitherTransport) {
  const CapturedLog log;
  must(make_ucx_transport({MiB}));
  const ScopedVariable tcp_only("UCX_TLS", "tcp");
  must(make_ucx_transport({MiB}));
  EXPECT_EQ(log.text(), "");
}

TEST(UcxProcess, LogsThroughSpdlog) {
  const CapturedLog log;
  const ScopedVariable devices("UCX_NET_DEVICES", "lo,absent0");
  must(make_ucx_transport({MiB}));
  EXPECT_THAT(log.text(), HasSubstr("absent0"));
}

}  // namespace
}  // namespace troupe::test
