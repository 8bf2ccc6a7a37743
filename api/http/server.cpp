#include "api/http/server.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "api/http/connection.hpp"

namespace troupe::http {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Socket = asio::posix::stream_descriptor;

constexpr auto accept_retry = std::chrono::milliseconds(50);

class Server final : public HttpServer {
 public:
  Server(int listening_fd, HttpHandler handler, HttpOptions options)
      : state_{std::move(handler), std::move(options)}, listener_(state_.io), pause_(state_.io) {
    const int fd = fcntl(listening_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) throw std::system_error(errno, std::generic_category());
    listener_.assign(fd);
    listener_.native_non_blocking(true);
    wait_for_client();
    thread_ = std::thread([this] { state_.io.run(); });
  }

  ~Server() override {
    asio::post(state_.io, [this] {
      state_.ending = true;
      state_.on_drained = {};
      drain();
      for (Connection* connection : state_.connections) connection->flush_and_close();
      work_.reset();
    });
    thread_.join();
  }

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void stop_accepting(std::function<void()> on_drained) override {
    asio::post(state_.io, [this, report = std::move(on_drained)] {
      drain();
      if (report) state_.on_drained = report;
      state_.report_if_drained();
    });
  }

  size_t open_replies() const override { return state_.open_replies; }

 private:
  void drain() {
    state_.draining = true;
    error_code ignored;
    listener_.close(ignored);
    pause_.cancel();
    for (Connection* connection : state_.connections) connection->close_if_idle();
  }

  void wait_for_client() {
    listener_.async_wait(Socket::wait_read, [this](error_code /*error*/) { accept_client(); });
  }

  // One at a time, so that processes which share the socket share its clients. Asio's own accept would leave
  // sockets open across exec.
  void accept_client() {
    if (state_.draining) return;
    const int fd = accept4(listener_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
      // Out of descriptors or memory. The client stays in the backlog, so trying again at once would spin.
      pause_.expires_after(accept_retry);
      pause_.async_wait([this](error_code /*error*/) { accept_client(); });
      return;
    }
    if (fd >= 0) serve_client(state_, fd);
    wait_for_client();
  }

  ServerState state_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{state_.io.get_executor()};
  Socket listener_;
  asio::steady_timer pause_;
  std::thread thread_;
};

}  // namespace
}  // namespace troupe::http

namespace troupe {

Result<std::unique_ptr<HttpServer>> HttpServer::start(int listening_fd, HttpHandler handler, HttpOptions options) {
  try {
    return std::make_unique<http::Server>(listening_fd, std::move(handler), std::move(options));
  } catch (const std::runtime_error& failure) {
    return unavailable("cannot start the HTTP server: ", failure.what());
  }
}

}  // namespace troupe
