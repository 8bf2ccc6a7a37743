// Everything here but HttpServer's own methods runs on the server's one thread. Asio is slow to compile, so both
// classes that need it share this file.
#include "api/http/server.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <set>
#include <thread>

#include "api/http/body_lease.hpp"
#include "api/http/outbox.hpp"
#include "api/http/wire.hpp"

namespace troupe::http {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using boost::system::error_code;
// Asio only waits. The system calls are made here, because its own accept leaves sockets open across exec.
using Socket = asio::posix::stream_descriptor;

constexpr size_t read_bytes = 64 * KiB;
constexpr auto accept_retry = std::chrono::milliseconds(50);
constexpr auto last_flush = std::chrono::seconds(1);

class Connection;

// What a server's connections share.
struct Shared {
  HttpHandler handler;
  HttpOptions options;
  std::shared_ptr<BodyLease::Total> held_body_bytes = std::make_shared<BodyLease::Total>(0);
  std::set<Connection*> connections;
  std::atomic<size_t> open_replies = 0;
  bool draining = false;
  bool ending = false;
  std::function<void()> on_drained;
  std::array<char, read_bytes> scratch{};
  asio::io_context io{1};

  void report_if_drained() {
    if (open_replies == 0 && on_drained) std::exchange(on_drained, {})();
  }
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, Socket socket)
      : shared_(shared),
        limits_(shared.options.limits),
        socket_(std::move(socket)),
        deadline_(shared.io),
        output_ready_(shared.io) {}

  void start() {
    shared_.connections.insert(this);
    asio::co_spawn(shared_.io, serve(), [self = shared_from_this()](const std::exception_ptr& /*thrown*/) {
      self->close();
      self->set_busy(false);
      self->shared_.connections.erase(self.get());
    });
  }

  // A request whose first bytes have arrived is in progress, even if they have not been read yet.
  void close_if_idle() {
    if (busy_ || lingering_) return;
    receive();
    if (input_.empty()) return close();
    set_busy(true);
    error_code ignored;
    socket_.cancel(ignored);
  }

  void flush_and_close() {
    if (!outbox_) return close();
    close_after(last_flush);
    output_ready_.cancel();
  }

 private:
  awaitable<void> serve() {
    for (bool again = true; again;) {
      close_after(limits_.idle_timeout);
      while (socket_.is_open() && input_.empty()) co_await receive_more();
      if (!socket_.is_open()) co_return;
      set_busy(true);
      again = co_await serve_request();
      again = again && !shared_.draining;
      set_busy(false);
    }
    // Closing with bytes unread would reset the connection, and the client might lose its reply.
    if (!socket_.is_open() || shared_.ending) co_return;
    lingering_ = true;
    shutdown(socket_.native_handle(), SHUT_WR);
    close_after(limits_.body_timeout);
    for (; socket_.is_open(); input_.clear()) co_await receive_more();
  }

  // Whether the connection can carry another request.
  awaitable<bool> serve_request() {
    auto reader = RequestReader::create(limits_);
    const std::optional<Refusal> refusal = co_await read_request(*reader);
    if (!socket_.is_open()) co_return false;
    const Framing framing = refusal ? Framing{} : reader->framing();
    auto responder = open_outbox();
    if (refusal) {
      responder->send(shared_.options.refusal(refusal->status, refusal->message));
    } else {
      shared_.handler(std::move(reader->request()), std::move(responder));
      watch_for_hang_up();
    }
    reader.reset();
    const bool again = co_await write_reply(framing);
    close_outbox();
    co_return again;
  }

  awaitable<std::optional<Refusal>> read_request(RequestReader& reader) {
    const auto lease = std::make_shared<BodyLease>(shared_.held_body_bytes, limits_.held_body_bytes);
    reader.request().body_lease = lease;
    close_after(limits_.header_timeout);
    for (bool in_body = false; socket_.is_open();) {
      std::optional<Refusal> refusal = reader.consume(input_);
      if (!refusal && !lease->grow_to(reader.request().body.size())) {
        refusal = Refusal{429, "too many large requests are being read at once"};
      }
      if (refusal || reader.complete()) co_return refusal;
      if (reader.has_headers() && !std::exchange(in_body, true)) {
        if (reader.expects_continue()) co_await transmit("HTTP/1.1 100 Continue\r\n\r\n");
        close_after(limits_.body_timeout);
      }
      co_await receive_more();
    }
    co_return std::nullopt;
  }

  awaitable<bool> write_reply(Framing framing) {
    for (bool begun = false; socket_.is_open();) {
      Outbox::Output output = outbox_->take();
      if (output.state == Outbox::State::abandoned && !begun && !output.head) {
        output = {
            shared_.options.refusal(500, "the request was dropped without a reply"), false, {}, Outbox::State::ended};
        output.body = std::move(output.head->body);
      }
      begun = begun || output.head.has_value();
      const std::string bytes = frame(output, framing);
      if (!bytes.empty()) co_await transmit(bytes);
      if (output.state == Outbox::State::ended) co_return framing.keep_alive;
      if (output.state != Outbox::State::open || (bytes.empty() && shared_.ending)) break;
      if (bytes.empty()) co_await wait_for_output();
    }
    close();
    co_return false;
  }

  std::string frame(const Outbox::Output& output, Framing& framing) const {
    std::string bytes;
    if (output.head) {
      // HTTP/1.0 can end a stream only by closing.
      if (shared_.draining || (output.streamed && !framing.http11)) framing.keep_alive = false;
      bytes = reply_head(*output.head, framing, output.streamed ? std::nullopt : std::optional(output.body.size()));
    }
    if (framing.head_only) return bytes;
    if (!output.streamed) return bytes.append(output.body);
    return bytes.append(stream_part(output.body, framing, output.state == Outbox::State::ended));
  }

  std::shared_ptr<Responder> open_outbox() {
    auto wake = [&io = shared_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock()) self->notice_output();
      });
    };
    outbox_ = std::make_shared<Outbox>(limits_.stream_backlog_bytes, wake);
    return Outbox::responder_for(outbox_);
  }

  void notice_output() {
    if (outbox_ && outbox_->overflowed()) close();
    output_ready_.cancel();
  }

  void close_outbox() {
    if (!outbox_) return;
    std::exchange(outbox_, {})->close();
    error_code ignored;
    socket_.cancel(ignored);  // ends the watch for a hang-up
  }

  // A hang-up shows only to a reader. Pipelined requests are kept for later, up to a point.
  void watch_for_hang_up() {
    if (!socket_.is_open() || input_.size() >= read_bytes) return;
    socket_.async_wait(Socket::wait_read, [self = shared_from_this(), watched = outbox_](error_code /*error*/) {
      if (self->outbox_ != watched) return;
      self->receive();
      self->watch_for_hang_up();
    });
  }

  awaitable<void> wait_for_output() {
    close_after(std::nullopt);  // how long a reply may take is for the handler to say
    output_ready_.expires_at(Time::max());
    error_code woken;
    co_await output_ready_.async_wait(asio::redirect_error(asio::use_awaitable, woken));
  }

  // Always waits first, so that a fast sender cannot keep the thread to itself.
  awaitable<void> receive_more() {
    error_code error;
    co_await socket_.async_wait(Socket::wait_read, asio::redirect_error(asio::use_awaitable, error));
    receive();
  }

  void receive() {
    if (!socket_.is_open()) return;
    const ssize_t count = recv(socket_.native_handle(), shared_.scratch.data(), shared_.scratch.size(), 0);
    if (count > 0) {
      input_.append(shared_.scratch.data(), static_cast<size_t>(count));
    } else if (count == 0 || errno != EAGAIN) {
      close();
    }
  }

  awaitable<void> transmit(std::string_view bytes) {
    while (socket_.is_open()) {
      const ssize_t count = send(socket_.native_handle(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EAGAIN) co_return close();
      if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
      if (bytes.empty()) co_return;
      close_after(limits_.write_timeout);
      error_code error;
      co_await socket_.async_wait(Socket::wait_write, asio::redirect_error(asio::use_awaitable, error));
    }
  }

  // Replaces the last deadline, unless that is the final one of a server that is ending.
  void close_after(std::optional<Duration> delay) {
    if (!socket_.is_open() || std::exchange(deadline_is_final_, shared_.ending)) return;
    deadline_.expires_at(delay ? Clock::now() + *delay : Time::max());
    if (!delay) return;
    deadline_.async_wait([self = shared_from_this()](error_code /*error*/) {
      if (self->deadline_.expiry() <= Clock::now()) self->close();
    });
  }

  void close() {
    close_outbox();
    error_code ignored;
    socket_.close(ignored);
    deadline_.cancel();
    output_ready_.cancel();
  }

  void set_busy(bool busy) {
    if (std::exchange(busy_, busy) == busy) return;
    busy ? ++shared_.open_replies : --shared_.open_replies;
    shared_.report_if_drained();
  }

  Shared& shared_;
  const HttpLimits& limits_;
  Socket socket_;
  asio::steady_timer deadline_;
  asio::steady_timer output_ready_;  // never expires; cancelling it is the signal
  std::string input_;
  std::shared_ptr<Outbox> outbox_;
  bool busy_ = false;
  bool lingering_ = false;
  bool deadline_is_final_ = false;
};

class Server final : public HttpServer {
 public:
  Server(int listening_fd, HttpHandler handler, HttpOptions options)
      : shared_{std::move(handler), std::move(options)}, listener_(shared_.io), pause_(shared_.io) {
    const int fd = fcntl(listening_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) throw std::system_error(errno, std::generic_category());
    listener_.assign(fd);
    listener_.native_non_blocking(true);
    wait_for_client();
    thread_ = std::thread([this] { shared_.io.run(); });
  }

  ~Server() override {
    asio::post(shared_.io, [this] {
      shared_.ending = true;
      shared_.on_drained = {};
      drain();
      for (Connection* connection : shared_.connections) connection->flush_and_close();
      work_.reset();
    });
    thread_.join();
  }

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void stop_accepting(std::function<void()> on_drained) override {
    asio::post(shared_.io, [this, report = std::move(on_drained)] {
      drain();
      if (report) shared_.on_drained = report;
      shared_.report_if_drained();
    });
  }

  size_t open_replies() const override { return shared_.open_replies; }

 private:
  void drain() {
    shared_.draining = true;
    error_code ignored;
    listener_.close(ignored);
    pause_.cancel();
    for (Connection* connection : shared_.connections) connection->close_if_idle();
  }

  void wait_for_client() {
    listener_.async_wait(Socket::wait_read, [this](error_code /*error*/) { accept_client(); });
  }

  // One at a time, so that processes which share the socket share its clients.
  void accept_client() {
    if (shared_.draining) return;
    const int fd = accept4(listener_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
      // Out of descriptors or memory. The client stays in the backlog, so trying again at once would spin.
      pause_.expires_after(accept_retry);
      pause_.async_wait([this](error_code /*error*/) { accept_client(); });
      return;
    }
    if (fd >= 0) adopt(fd);
    wait_for_client();
  }

  void adopt(int fd) {
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    Socket socket(shared_.io);
    error_code error;
    socket.assign(fd, error);
    if (error) {
      ::close(fd);
      return;
    }
    std::make_shared<Connection>(shared_, std::move(socket))->start();
  }

  Shared shared_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{shared_.io.get_executor()};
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
