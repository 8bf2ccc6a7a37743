#include "transport/caf/channel.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "transport/caf/socket.hpp"

namespace troupe {
namespace {

constexpr const char* hang_up_code = "hang_up";

class PlainChannel : public Channel {
 public:
  explicit PlainChannel(int fd) : fd_(fd) {}

  Result<Opening> open() override { return Opening::done; }
  Result<size_t> read(std::span<char> bytes) override { return moved(recv(fd_, bytes.data(), bytes.size(), 0)); }
  Result<size_t> write(std::span<const char> bytes) override {
    return moved(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
  }
  bool holds_input() const override { return false; }

 private:
  static Result<size_t> moved(ssize_t count) {
    if (count > 0) return static_cast<size_t>(count);
    if (count == 0) return hang_up();
    if (errno == EAGAIN) return size_t{0};
    return socket_error(errno);
  }

  int fd_;
};

}  // namespace

std::unique_ptr<Channel> make_plain_channel(int fd) {
  return std::make_unique<PlainChannel>(fd);
}

Error hang_up() {
  return unavailable("the peer closed the connection").coded(hang_up_code);
}

bool is_hang_up(const Error& error) {
  return error.code == hang_up_code;
}

Error socket_error(int number) {
  if (number == 0 || number == ECONNRESET || number == EPIPE) return hang_up();
  return unavailable(system_message(number));
}

}  // namespace troupe
