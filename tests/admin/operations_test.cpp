#include "tools/cli/admin/operations.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sys/file.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <iostream>

#include "tests/admin/fake_controller.hpp"
#include "tests/api/http_client.hpp"
#include "tests/support/files.hpp"

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;
using test::FailsWith;
using test::must;
using testing::FieldsAre;

class Operations : public testing::Test {
 protected:
  Operations() {
    test::write_file(state.path() / "admin_token", "sesame\r\n");
    test::write_file(state.path() / "admin_address", concat("0.0.0.0:", controller.port, '\n'));
  }

  // The actors a and b have logs, and c is out of reach. Each log has one later line.
  void serve_logs() {
    controller.handle_with([](const admin::Command& command, const admin::Reply& reply) {
      const auto* logs = std::get_if<admin::Logs>(&command);
      const auto answer = [&](const std::string& text, int cursor) { reply(Json{{"text", text}, {"cursor", cursor}}); };
      if (!logs) {
        reply(Json::parse(R"([{"id": "a"}, {"id": "b"}, {"id": "c"}])"));
      } else if (logs->actor == "c") {
        reply(unavailable("its node is away"));
      } else if (logs->cursor) {
        answer(logs->cursor == 1 ? line(9, logs->actor + " later") : "", 2);
      } else {
        answer(logs->actor == "a" ? line(1, "a one") + "\x1b raw\n" + line(3, "a three") : line(2, "b two"), 1);
      }
    });
  }
  static std::string line(int second, const std::string& rest) {
    return concat("2026-12-25 08:00:0", second, ".000 info ", rest, '\n');
  }

  test::TempFolder state;
  test::FakeController controller;
  std::ostringstream out, notices;
  Invocation call{{.admin = {"127.0.0.1", 0}, .state_dir = state.path()}, false, test::patience, out, notices};
};

TEST_F(Operations, AnErrorKeepsItsKindAndLosesItsControlCharacters) {
  using enum ErrorKind;
  for (const ErrorKind kind : {bad_input, not_found, unsupported, overloaded, unavailable, internal}) {
    controller.answer_with(Error{kind, "no\n\x1b"});
    const Status status = drain(call, "a");
    ASSERT_THAT(status, FailsWith("no\\x0a\\x1b"));
    EXPECT_EQ(status.error().kind, kind);
  }
  EXPECT_EQ(out.str(), "");
}

TEST_F(Operations, EachWayOfNotReachingTheClusterHasItsOwnLine) {
  test::write_file(state.path() / "admin_token", "other");
  EXPECT_THAT(show_status(call), FailsWith("refused the admin token in"));
  std::filesystem::remove(state.path() / "admin_token");
  EXPECT_THAT(show_status(call), FailsWith("no admin token (cannot read"));
  controller.server.reset();
  EXPECT_THAT(show_status(call), FailsWith("no cluster is running at 127.0.0.1:"));
  std::filesystem::remove(state.path() / "admin_address");
  EXPECT_THAT(show_status(call), FailsWith("no cluster is running"));

  const Listener silent = must(bind_listener({"127.0.0.1", 0}));
  call.config.admin = silent.address();
  call.timeout = 20ms;
  EXPECT_THAT(scale(call, "decode", 2), FailsWith("did not answer within 0.02s; the change may still go ahead"));
}

// NOLINTBEGIN(concurrency-mt-unsafe): the server's thread reads no variable
TEST_F(Operations, TheEnvironmentMayGiveTheTokenButNotAProxy) {
  const Listener proxy = must(bind_listener({"127.0.0.1", 0}));
  test::write_file(state.path() / "admin_token", "stale");
  setenv("TROUPE_ADMIN_TOKEN", "sesame", 1);
  setenv("http_proxy", to_string(proxy.address()).c_str(), 1);
  setenv("no_proxy", "other.invalid", 1);
  EXPECT_TRUE(show_actor(call, "a b?#%"));
  for (const char* name : {"TROUPE_ADMIN_TOKEN", "http_proxy", "no_proxy"}) unsetenv(name);
  EXPECT_EQ(controller.last<admin::Inspect>().actor, "a b?#%");
}
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(Operations, ApplyShowsTheDifferenceAndThenSendsTheExactBytes) {
  const std::string utf16("\xff\xfem\0", 4);
  controller.answer_with(Json{{"changes", {"x: 1 -> 2"}}});
  must(apply_file(call, "/caf\xe9.yaml", utf16, false));
  EXPECT_EQ(out.str(), "x: 1 -> 2\napplied\n");
  ASSERT_EQ(controller.commands().size(), 2U);
  EXPECT_TRUE(std::get<admin::Apply>(controller.commands()[0]).dry_run);
  EXPECT_THAT(controller.last<admin::Apply>(), FieldsAre("/caf\xe9.yaml", utf16, false));

  call.json = true;
  for (const bool dry_run : {false, true}) {
    out.str("");
    must(apply_file(call, "c.yaml", "", dry_run));
    EXPECT_EQ(out.str(), "{\"changes\":[\"x: 1 -> 2\"]}\n");
    EXPECT_EQ(controller.last<admin::Apply>().dry_run, dry_run);
  }
}

TEST_F(Operations, DoctorTriesEveryOrderedPairAndNamesThoseThatFail) {
  controller.handle_with([](const admin::Command& command, const admin::Reply& reply) {
    const auto* probe = std::get_if<admin::ProbeFabric>(&command);
    if (!probe) return reply(Json::parse(R"({"nodes": [{"name": "a"}, {"name": "b"}]})"));
    Json pair =
        Json::parse(probe->from < probe->to ? R"({"error": "no route"})"
                                            : R"({"transport": "tcp", "bytes": 2048, "bytes_per_second": 1024})");
    pair.update({{"from", probe->from}, {"to", probe->to}});
    reply(pair);
  });
  const Status status = check_fabric(call);
  ASSERT_FALSE(status);
  EXPECT_EQ(status.error().message, "blocks could not be moved: a -> b");
  EXPECT_EQ(status.error().kind, ErrorKind::unavailable);
  EXPECT_EQ(out.str(), R"(a -> a: tcp, 1 KiB/s, 2 KiB verified
a -> b: FAILED: no route
b -> a: tcp, 1 KiB/s, 2 KiB verified
b -> b: tcp, 1 KiB/s, 2 KiB verified
)");

  out.str("");
  call.json = true;
  EXPECT_FALSE(check_fabric(call));
  EXPECT_EQ(Json::parse(out.str())["fabric"].at(1)["error"], "no route");
}

TEST_F(Operations, ClearingSaysHowManyBlocksWent) {
  controller.answer_with(Json{{"tenant", "t"}, {"blocks", 3}, {"note", "unknown"}});
  must(clear_cache(call, "t"));
  EXPECT_EQ(controller.last<admin::ClearCache>().tenant, "t");
  EXPECT_EQ(out.str(), "cleared 3 blocks of tenant t\nnote: unknown\n");
  EXPECT_THAT(clear_cache(call, ""), FailsWith("cannot be empty"));
}

TEST_F(Operations, DownWaitsForThePortAndThenForTheLock) {
  call.timeout = 1s;
  EXPECT_THAT(shut_down(call), FailsWith("still running"));

  call.timeout = test::patience;
  const int lock = open((state.path() / "lock").c_str(), O_CREAT | O_RDWR, 0600);
  ASSERT_EQ(flock(lock, LOCK_EX), 0);
  test::Mailbox<admin::Reply> replies;
  controller.handle_with([&](const admin::Command&, const admin::Reply& reply) { replies.put(reply); });
  auto down = std::async(std::launch::async, [&] { return shut_down(call); });
  const admin::Reply never_sent = replies.take();
  controller.server.reset();
  EXPECT_EQ(down.wait_for(200ms), std::future_status::timeout);
  close(lock);
  must(down.get());
  EXPECT_EQ(out.str(), "stopped\n");
}

TEST_F(Operations, LogsAreMergedByTime) {
  serve_logs();
  must(show_logs(call, {}, 3, false));
  EXPECT_EQ(out.str(), "\\x1b raw\n" + line(2, "b two") + line(3, "a three"));
  EXPECT_EQ(notices.str(), "troupe: c: its node is away\n");
  EXPECT_THAT(show_logs(call, {"a", "c"}, 3, false), FailsWith("its node is away"));

  out.str("");
  call.json = true;
  must(show_logs(call, {"b"}, 3, false));
  EXPECT_EQ(Json::parse(out.str()),
            Json::parse(R"([{"time": "2026-12-25 08:00:02.000", "level": "info", "actor": "b", "message": "two"}])"));
}

TEST_F(Operations, FollowingPrintsEachLineOnce) {
  // A reader that leaves after the third batch.
  struct Pipe : std::stringbuf {
    int sync() override { return ++batches < 3 ? 0 : -1; }
    int batches = 0;
  } pipe;
  std::ostream piped(&pipe);
  serve_logs();
  must(show_logs({call.config, false, call.timeout, piped, notices}, {}, 1, true));
  EXPECT_EQ(pipe.str(), line(3, "a three") + line(9, "a later") + line(9, "b later"));
  EXPECT_EQ(notices.str(), "troupe: c: its node is away\n");
}

// Stands in for standard input and output while it lives.
class Terminal {
 public:
  Terminal() {
    std::cout.flush();
    TROUPE_ASSERT(openpty(&user_, &program_, nullptr, nullptr, nullptr) == 0);
    dup2(program_, STDIN_FILENO);
    dup2(program_, STDOUT_FILENO);
  }
  ~Terminal() {
    dup2(input_, STDIN_FILENO);
    dup2(output_, STDOUT_FILENO);
    for (const int fd : {user_, program_, input_, output_}) close(fd);
  }

  bool shows(const std::string& text) const {
    const Time deadline = Clock::now() + test::patience;
    std::string seen;
    for (char byte = 0; !seen.ends_with(text) && Clock::now() < deadline;) {
      pollfd readable{user_, POLLIN};
      if (poll(&readable, 1, 1000) == 1 && read(user_, &byte, 1) == 1) seen += byte;
    }
    return seen.ends_with(text);
  }
  bool type(char key) const { return write(user_, &key, 1) == 1; }
  bool echoes() const {
    termios settings{};
    tcgetattr(program_, &settings);
    return (settings.c_lflag & ECHO) != 0;
  }

 private:
  int user_ = -1, program_ = -1, input_ = dup(STDIN_FILENO), output_ = dup(STDOUT_FILENO);
};

TEST_F(Operations, TopOutlivesTheControllerAndGivesTheTerminalBack) {
  for (const bool interrupted : {false, true}) {
    std::vector<bool> steps;
    {
      const Terminal terminal;
      controller.answer_with(unavailable("away"));
      auto top = std::async(std::launch::async, [&] { return show_top(call, true); });
      steps.push_back(terminal.shows("Trying again: away") && !terminal.echoes());
      controller.answer_with(Json{{"model", "org/name"}});
      steps.push_back(terminal.shows("org/name"));
      steps.push_back(interrupted ? raise(SIGINT) == 0 : terminal.type('q'));
      steps.push_back(terminal.shows("\x1b[?1049l") && top.get() && terminal.echoes());
    }
    EXPECT_THAT(steps, testing::Each(true)) << interrupted;
  }
}

}  // namespace
}  // namespace troupe::cli
