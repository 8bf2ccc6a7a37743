#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace troupe::test {

struct MockRequest {
  std::string method;
  std::string path;
  std::string authorization;
  size_t first_byte = 0;
};

struct MockReply {
  int status = 200;
  std::vector<std::string> headers;
  std::string body;
  size_t cut_after = std::string::npos;  // bytes of the body that are really sent
  bool stall = false;                    // then wait for the client to hang up
};

// An HTTP server on loopback that answers one request at a time.
class MockServer {
 public:
  explicit MockServer(std::function<MockReply(const MockRequest&)> answer);
  ~MockServer();
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;

  const std::string& url() const { return url_; }
  // Those since the last call.
  std::vector<MockRequest> take_requests();

 private:
  void serve(int connection);

  std::function<MockReply(const MockRequest&)> answer_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

}  // namespace troupe::test
