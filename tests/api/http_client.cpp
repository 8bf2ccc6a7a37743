#include "tests/api/http_client.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <system_error>
#include <utility>

#include "base/error.hpp"

namespace troupe::test {
namespace {

[[noreturn]] void fail(const char* call) {
  throw std::system_error(errno, std::generic_category(), call);
}

}  // namespace

HttpClient::HttpClient(uint16_t port) : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval timeout{.tv_sec = patience.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) setsockopt(fd_, SOL_SOCKET, option, &timeout, sizeof timeout);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  if (connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) fail("connect");
}

HttpClient::~HttpClient() {
  hang_up();
}

void HttpClient::hang_up() {
  if (fd_ >= 0) close(std::exchange(fd_, -1));
}

void HttpClient::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0) fail("send");
    bytes.remove_prefix(count);
  }
}

void HttpClient::request(std::string_view method, std::string_view path, std::string_view body,
                         std::string_view headers) const {
  write(concat(method, " ", path, " HTTP/1.1\r\nHost: test\r\n", headers, "Content-Length: ", body.size(), "\r\n\r\n",
               body));
}

bool HttpClient::receive() {
  std::array<char, 65536> bytes{};
  const ssize_t count = recv(fd_, bytes.data(), bytes.size(), 0);
  if (count < 0 && errno != ECONNRESET) fail("recv");
  if (count > 0) input_.append(bytes.data(), count);
  return count > 0;
}

std::string HttpClient::read_bytes(size_t count) {
  while (input_.size() < count) {
    if (!receive()) throw std::runtime_error("the connection closed early");
  }
  std::string bytes = input_.substr(0, count);
  input_.erase(0, count);
  return bytes;
}

std::string HttpClient::read_line() {
  std::string line;
  while (!line.ends_with("\r\n")) line += read_bytes(1);
  return line.substr(0, line.size() - 2);
}

Response HttpClient::read_head() {
  Response response{.status = std::stoi(read_line().substr(9))};
  for (std::string line = read_line(); !line.empty(); line = read_line()) {
    std::string name = line.substr(0, line.find(": "));
    for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
    response.headers[name] = line.substr(name.size() + 2);
  }
  return response;
}

std::string HttpClient::read_chunk() {
  std::string chunk = read_bytes(std::stoul(read_line(), nullptr, 16));
  if (!read_line().empty()) throw std::runtime_error("a chunk is longer than it says");
  return chunk;
}

Response HttpClient::read_response() {
  Response response = read_head();
  if (response.headers.contains("content-length")) {
    response.body = read_bytes(std::stoul(response.headers["content-length"]));
  } else if (response.headers["transfer-encoding"] == "chunked") {
    for (std::string chunk = read_chunk(); !chunk.empty(); chunk = read_chunk()) response.body += chunk;
  } else {
    response.body = read_until_closed();
  }
  return response;
}

std::string HttpClient::read_until_closed() {
  while (receive()) {
  }
  return std::exchange(input_, {});
}

}  // namespace troupe::test
