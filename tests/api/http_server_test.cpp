#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "api/http/listener.hpp"
#include "api/http/server.hpp"
#include "api/http/wire.hpp"
#include "tests/api/http_client.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

using std::chrono::milliseconds;

// /echo is answered at once; every other request is the test's to answer.
class HttpServerTest : public testing::Test {
 protected:
  struct Call {
    HttpRequest request;
    std::shared_ptr<Responder> responder;
  };

  std::unique_ptr<HttpServer> serve(const HttpLimits& limits = {}) {
    const auto handler = [this](HttpRequest request, std::shared_ptr<Responder> responder) {
      if (request.path == "/echo") return responder->send({.body = request.body});
      responder->on_hang_up([this, path = request.path] { hang_ups.put(path); });
      calls.put({std::move(request), std::move(responder)});
    };
    return must(HttpServer::start(listener.fd(), handler, {.limits = limits}));
  }

  Call call(HttpClient& from, std::string_view path = "/held", std::string_view body = {}) {
    from.request("POST", path, body);
    return calls.take();
  }

  Response echo(std::string_view body) const {
    HttpClient other(port);
    other.request("POST", "/echo", body);
    return other.read_response();
  }

  Listener listener = must(bind_listener({"127.0.0.1", 0}));
  uint16_t port = listener.address().port;
  Mailbox<Call> calls;
  Mailbox<std::string> hang_ups;
  HttpClient client{port};
};

TEST_F(HttpServerTest, APortInUseIsNamed) {
  EXPECT_THAT(bind_listener(listener.address()), FailsWith(concat("127.0.0.1:", port, ": the port is in use")));
  EXPECT_EQ(fcntl(listener.fd(), F_GETFD), FD_CLOEXEC);
}

TEST_F(HttpServerTest, AnswersPipelinedRequestsInOrderOnOneConnection) {
  const auto server = serve();
  const Call first = call(client, "/a%2Fb%2?x=%20");
  EXPECT_EQ(first.request.path, "/a/b%2");
  EXPECT_EQ(first.request.query, "x=%20");
  EXPECT_EQ(first.request.header("host"), "test");
  client.request("HEAD", "/echo", "unseen");
  client.request("POST", "/echo", "third");
  first.responder->send({.body = "first"});
  EXPECT_EQ(client.read_response().body, "first");
  EXPECT_EQ(client.read_head().headers["content-length"], "6");
  EXPECT_EQ(client.read_response().body, "third");
  EXPECT_TRUE(hang_ups.empty());
}

TEST(HttpWire, ARequestReadsTheSameInPiecesOfAnySize) {
  const std::string chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  const std::map<std::string, std::string> bodies{
      {"\r\nPOST / HTTP/1.1\r\nA: b\r\nContent-Length: 5\r\n\r\nhello", "hello"},
      {"GET / HTTP/1.0\r\n\r\n", ""},
      {chunked + "2\r\nhe\r\n3;x=y\r\nllo\r\n0\r\nTrailer: t\r\n\r\n", "hello"},
      {chunked + "0\r\n\r\n", ""}};
  for (const auto& [bytes, body] : bodies) {
    for (size_t piece = 1; piece <= bytes.size(); ++piece) {
      const auto reader = http::RequestReader::create({});
      std::string input;
      for (size_t at = 0; at < bytes.size(); at += piece) {
        ASSERT_FALSE(reader->complete() || reader->consume(input += bytes.substr(at, piece))) << bytes << piece;
      }
      ASSERT_TRUE(reader->complete() && input.empty()) << bytes << piece;
      ASSERT_EQ(reader->request().body, body);
    }
  }
}

TEST(HttpWire, HeadersAreBoundedEvenLineByLine) {
  const auto reader = http::RequestReader::create({.header_bytes = 100});
  std::string input = "GET / HTTP/1.1\r\n";
  std::optional<http::Refusal> refusal;
  for (int line = 0; line < 20 && !refusal; ++line) refusal = reader->consume(input += "Name: value\r\n");
  ASSERT_TRUE(refusal);
  EXPECT_EQ(refusal->status, 431);
}

TEST_F(HttpServerTest, RefusesWhatItCannotFrameOrHold) {
  const auto server = serve();
  const std::string post = "POST /echo HTTP/1.1\r\n";
  const std::map<std::string, int> statuses{
      {"\x16\x03\x01 not http\r\n\r\n", 400},
      {post + "Content-Length: -1\r\n\r\n", 400},
      {post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {post + "Transfer-Encoding: gzip\r\n\r\n", 400},
      {post + "Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400},
      {post + "Expect: 100-continue\r\nContent-Length: 67108865\r\n\r\n", 413},
      {post + "Transfer-Encoding: chunked\r\n\r\n4000001\r\n", 413},
      {post + "A: " + std::string(70000, 'a') + "\r\n\r\n", 431},
      {post + "Transfer-Encoding: chunked\r\n\r\n" + std::string(70000, '0'), 431}};
  for (const auto& [bytes, status] : statuses) {
    HttpClient other(port);
    other.write(bytes);
    EXPECT_EQ(other.read_response().status, status) << bytes.substr(0, 80);
    EXPECT_EQ(other.read_until_closed(), "");
  }
}

TEST_F(HttpServerTest, AClientThatSendsAllOfAHugeBodyStillSeesThe413) {
  const auto server = serve();
  EXPECT_EQ(echo(std::string(64 * MiB + 1, 'a')).status, 413);
}

TEST_F(HttpServerTest, SendsContinueBeforeTheBody) {
  const auto server = serve();
  client.write("POST /echo HTTP/1.1\r\nExpect: 100-Continue\r\nContent-Length: 2\r\n\r\n");
  EXPECT_EQ(client.read_head().status, 100);
  client.write("ok");
  EXPECT_EQ(client.read_response().body, "ok");
}

TEST_F(HttpServerTest, StreamsToHttp10WithoutChunks) {
  const auto server = serve();
  client.write("GET /held HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  const Call held = calls.take();
  held.responder->begin_stream({.body = "a"});
  held.responder->write("b");
  held.responder->end_stream();
  EXPECT_EQ(client.read_head().headers["connection"], "close");
  EXPECT_EQ(client.read_until_closed(), "ab");
}

TEST_F(HttpServerTest, ADroppedResponderNeverLooksLikeSuccess) {
  const auto server = serve();
  call(client);
  EXPECT_EQ(client.read_response().status, 500);
  call(client).responder->begin_stream({.body = "part"});
  EXPECT_EQ(client.read_head().status, 200);
  EXPECT_EQ(client.read_until_closed(), "4\r\npart\r\n");
}

TEST_F(HttpServerTest, DropsAClientThatNeverReads) {
  const auto server = serve({.stream_backlog_bytes = 256 * KiB});
  const Call held = call(client);
  held.responder->begin_stream({});
  // An echo between writes lets the server flush, so only a full socket can build a backlog.
  for (int write = 0; write < 2000 && !held.responder->hung_up(); ++write) {
    held.responder->write(std::string(64 * KiB, 'a'));
    ASSERT_EQ(echo("others go on").status, 200);
  }
  EXPECT_EQ(hang_ups.take(), "/held");
  bool late_hook_ran = false;
  held.responder->on_hang_up([&] { late_hook_ran = true; });
  EXPECT_TRUE(late_hook_ran);
}

TEST_F(HttpServerTest, EachWaitForAClientHasADeadline) {
  const std::vector<std::pair<HttpLimits, std::string>> stalls{
      {{.idle_timeout = milliseconds(20)}, ""},
      {{.header_timeout = milliseconds(20)}, "GET / HT"},
      {{.body_timeout = milliseconds(20)}, "POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\na"}};
  for (const auto& [limits, bytes] : stalls) {
    HttpClient other(port);
    other.write(bytes);
    const auto server = serve(limits);
    EXPECT_EQ(other.read_until_closed(), "");
  }
  const auto server = serve({.write_timeout = milliseconds(20)});
  HttpClient deaf(port);
  const Call held = call(deaf);
  held.responder->begin_stream({.body = std::string(32 * MiB, 'a')});
  EXPECT_EQ(hang_ups.take(), "/held");
}

TEST_F(HttpServerTest, BoundsTheBodyBytesHeldAtOnce) {
  const auto server = serve({.held_body_bytes = MiB});
  const std::string large(MiB, 'a');
  Call held = call(client, "/held", large);
  EXPECT_EQ(echo(large).status, 429);
  EXPECT_EQ(echo("small").status, 200);
  held.request = {};
  EXPECT_EQ(echo(large).body, large);
}

TEST_F(HttpServerTest, SurvivesRunningOutOfDescriptors) {
  const auto server = serve();
  const Call held = call(client);
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const int lowest_free = dup(listener.fd());
  close(lowest_free);
  const rlimit one_more{static_cast<rlim_t>(lowest_free) + 1, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &one_more), 0);
  HttpClient waiting(port);
  waiting.request("POST", "/echo", "at last");
  // The server has tried to accept by the time it has answered these.
  held.responder->send({});
  client.read_response();
  client.request("POST", "/echo", "still served");
  EXPECT_EQ(client.read_response().body, "still served");
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);
  EXPECT_EQ(waiting.read_response().body, "at last");
}

TEST_F(HttpServerTest, DrainingFinishesRepliesAndLeavesNewClientsToOtherServers) {
  const auto server = serve();
  HttpClient idle(port);
  call(idle).responder->send({});
  idle.read_response();
  const Call held = call(client);
  Mailbox<size_t> drained;
  server->stop_accepting([&] { drained.put(server->open_replies()); });
  EXPECT_EQ(idle.read_until_closed(), "");
  EXPECT_EQ(server->open_replies(), 1);
  EXPECT_TRUE(drained.empty());

  const auto successor = serve();
  EXPECT_EQ(echo("next").body, "next");
  held.responder->send({.body = "last"});
  EXPECT_EQ(client.read_response().headers["connection"], "close");
  EXPECT_EQ(drained.take(), 0);
}

TEST_F(HttpServerTest, DrainingWaitsForTheFirstRequestOfANewConnection) {
  const auto server = serve();
  // Clients are accepted in order, so `client` is in by the time that this one is answered.
  HttpClient idle(port);
  call(idle).responder->send({});
  idle.read_response();
  Mailbox<size_t> drained;
  server->stop_accepting([&] { drained.put(server->open_replies()); });
  EXPECT_EQ(idle.read_until_closed(), "");
  EXPECT_TRUE(drained.empty());

  call(client).responder->send({.body = "late"});
  EXPECT_EQ(client.read_response().body, "late");
  EXPECT_EQ(drained.take(), 0);
}

TEST_F(HttpServerTest, TheDestructorFlushesThenHangsUp) {
  auto server = serve();
  HttpClient deaf(port);
  const Call stuck = call(deaf);
  stuck.responder->begin_stream({.body = std::string(32 * MiB, 'a')});
  const Call held = call(client);
  held.responder->begin_stream({.body = "flushed"});
  server.reset();
  EXPECT_TRUE(stuck.responder->hung_up() && held.responder->hung_up());
  held.responder->write("after the server has gone");
  client.read_head();
  EXPECT_EQ(client.read_until_closed(), "7\r\nflushed\r\n");
}

}  // namespace
}  // namespace troupe::test
