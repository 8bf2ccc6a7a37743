#include "tests/model/mock_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.hpp"

namespace troupe::test {
namespace {

std::string header_value(const std::string& head, const std::string& start) {
  const size_t found = head.find(start);
  if (found == std::string::npos) return "";
  return head.substr(found + start.size(), head.find('\r', found) - found - start.size());
}

}  // namespace

MockServer::MockServer(std::function<MockReply(const MockRequest&)> answer)
    : answer_(std::move(answer)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  TROUPE_ASSERT(bind(listener_, generic, length) == 0 && listen(listener_, 16) == 0);
  TROUPE_ASSERT(getsockname(listener_, generic, &length) == 0);
  url_ = concat("http://127.0.0.1:", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0; close(connection)) {
      serve(connection);
    }
  });
}

MockServer::~MockServer() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::vector<MockRequest> MockServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::serve(int connection) {
  std::string head;
  char letter = 0;
  while (!head.ends_with("\r\n\r\n")) {
    if (read(connection, &letter, 1) != 1) return;
    head += letter;
  }
  MockRequest request{.authorization = header_value(head, "Authorization: "),
                      .first_byte = std::stoul("0" + header_value(head, "Range: bytes="))};
  std::istringstream(head) >> request.method >> request.path;
  const std::lock_guard lock(mutex_);
  requests_.push_back(request);
  const MockReply reply = answer_(request);

  std::string bytes = concat("HTTP/1.1 ", reply.status, " -\r\nConnection: close\r\n");
  for (const std::string& header : reply.headers) bytes += header + "\r\n";
  bytes += concat("Content-Length: ", reply.body.size(), "\r\n\r\n");
  if (request.method != "HEAD") bytes += reply.body.substr(0, reply.cut_after);
  send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (reply.stall) recv(connection, &letter, 1, 0);
}

}  // namespace troupe::test
