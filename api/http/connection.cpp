#include "api/http/connection.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "api/http/outbox.hpp"
#include "api/http/wire.hpp"

namespace troupe::http {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using boost::system::error_code;
// Asio only waits, so that an idle connection needs no buffer and a watch for a hang-up can be dropped at any time.
using Socket = asio::posix::stream_descriptor;

constexpr size_t max_read_ahead = 64 * KiB;
constexpr auto last_flush = std::chrono::seconds(1);
constexpr Duration last_wait_for_first_request = std::chrono::seconds(5);

bool peer_is_loopback(int fd) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return false;
  if (peer.ss_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in&>(peer).sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  const in6_addr& address = reinterpret_cast<const sockaddr_in6&>(peer).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) || (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

class SocketConnection final : public Connection, public std::enable_shared_from_this<SocketConnection> {
 public:
  SocketConnection(ServerState& server, Socket socket)
      : server_(server),
        limits_(server.options.limits),
        socket_(std::move(socket)),
        from_loopback_(peer_is_loopback(socket_.native_handle())),
        deadline_(server.io),
        output_ready_(server.io) {}

  void start() {
    server_.connections.insert(this);
    asio::co_spawn(server_.io, serve(), [self = shared_from_this()](const std::exception_ptr& /*thrown*/) {
      self->close();
      self->set_busy(false);
      self->server_.connections.erase(self.get());
    });
  }

  // A request whose first bytes have arrived is in progress, even if they have not been read yet. So is a new
  // connection's: clients expect a used connection to close under them, but not that one.
  void close_if_idle() override {
    if (busy_ || lingering_) return;
    receive();
    if (!socket_.is_open() || (input_.empty() && used_)) return close();
    close_after(last_wait_for_first_request);
    set_busy(true);
    error_code ignored;
    socket_.cancel(ignored);
  }

  void flush_and_close() override {
    if (!outbox_) return close();
    close_after(last_flush);
    output_ready_.cancel();
  }

 private:
  awaitable<void> serve() {
    for (bool again = true; again;) {
      close_after(server_.draining ? last_wait_for_first_request : limits_.idle_timeout);
      while (socket_.is_open() && input_.empty()) co_await receive_more();
      if (!socket_.is_open()) co_return;
      set_busy(true);
      used_ = true;
      again = co_await serve_request();
      again = again && !server_.draining;
      set_busy(false);
    }
    // Closing with bytes unread would reset the connection, and the client might lose its reply.
    if (!socket_.is_open() || server_.ending) co_return;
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
      responder->send(server_.options.refusal(refusal->status, refusal->message));
    } else {
      server_.handler(std::move(reader->request()), std::move(responder));
      watch_for_hang_up();
    }
    reader.reset();
    const bool again = co_await write_reply(framing);
    close_outbox();
    co_return again;
  }

  awaitable<std::optional<Refusal>> read_request(RequestReader& reader) {
    const auto lease = std::make_shared<BodyLease>(server_.held_body_bytes, limits_.held_body_bytes);
    reader.request().body_lease = lease;
    reader.request().from_loopback = from_loopback_;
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
            server_.options.refusal(500, "the request was dropped without a reply"), false, {}, Outbox::State::ended};
        output.body = std::move(output.head->body);
      }
      begun = begun || output.head.has_value();
      const std::string bytes = frame(output, framing);
      if (!bytes.empty()) co_await transmit(bytes);
      if (output.state == Outbox::State::ended) co_return framing.keep_alive;
      if (output.state != Outbox::State::open || (bytes.empty() && server_.ending)) break;
      if (bytes.empty()) co_await wait_for_output(begun);
    }
    close();
    co_return false;
  }

  std::string frame(const Outbox::Output& output, Framing& framing) const {
    std::string bytes;
    if (output.head) {
      // HTTP/1.0 can end a stream only by closing.
      if (server_.draining || (output.streamed && !framing.http11)) framing.keep_alive = false;
      bytes = reply_head(*output.head, framing, output.streamed ? std::nullopt : std::optional(output.body.size()));
    }
    if (framing.head_only) return bytes;
    if (!output.streamed) return bytes.append(output.body);
    return bytes.append(stream_part(output.body, framing, output.state == Outbox::State::ended));
  }

  std::shared_ptr<Responder> open_outbox() {
    auto wake = [&io = server_.io, weak = weak_from_this()] {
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
    if (!socket_.is_open() || input_.size() >= max_read_ahead) return;
    socket_.async_wait(Socket::wait_read, [self = shared_from_this(), watched = outbox_](error_code /*error*/) {
      if (self->outbox_ != watched) return;
      self->receive();
      self->watch_for_hang_up();
    });
  }

  awaitable<void> wait_for_output(bool in_stream) {
    close_after(std::nullopt);  // how long a reply may take is for the handler to say
    output_ready_.expires_at(in_stream ? Clock::now() + limits_.heartbeat_interval : Time::max());
    error_code woken;
    co_await output_ready_.async_wait(asio::redirect_error(asio::use_awaitable, woken));
    if (const auto outbox = outbox_; outbox && !woken) outbox->report_silence();
  }

  // Always waits first, so that a fast sender cannot keep the thread to itself.
  awaitable<void> receive_more() {
    error_code error;
    co_await socket_.async_wait(Socket::wait_read, asio::redirect_error(asio::use_awaitable, error));
    receive();
  }

  void receive() {
    if (!socket_.is_open()) return;
    const ssize_t count = recv(socket_.native_handle(), server_.scratch.data(), server_.scratch.size(), 0);
    if (count > 0) {
      input_.append(server_.scratch.data(), static_cast<size_t>(count));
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
    if (!socket_.is_open() || std::exchange(deadline_is_final_, server_.ending)) return;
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
    busy ? ++server_.open_replies : --server_.open_replies;
    server_.report_if_drained();
  }

  ServerState& server_;
  const HttpLimits& limits_;
  Socket socket_;
  bool from_loopback_;
  asio::steady_timer deadline_;
  asio::steady_timer output_ready_;  // cancelling it is the signal; it expires only in a silent stream
  std::string input_;
  std::shared_ptr<Outbox> outbox_;
  bool busy_ = false;
  bool used_ = false;
  bool lingering_ = false;
  bool deadline_is_final_ = false;
};

}  // namespace

void serve_client(ServerState& server, int fd) {
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  Socket socket(server.io);
  error_code error;
  socket.assign(fd, error);
  if (error) {
    close(fd);
    return;
  }
  std::make_shared<SocketConnection>(server, std::move(socket))->start();
}

}  // namespace troupe::http
