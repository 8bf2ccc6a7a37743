#include "transport/caf/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace troupe {
namespace {

using openssl::Owned;

class TlsChannel : public Channel {
 public:
  explicit TlsChannel(Owned<SSL> session) : session_(std::move(session)) {}

  Result<Opening> open() override {
    if (!heard_tls_ && SSL_is_server(session_.get()) == 1) {
      TROUPE_TRY(peek_first_byte());
      if (!heard_tls_) return Opening::needs_input;
    }
    clear_errors();
    if (SSL_do_handshake(session_.get()) == 1) return Opening::done;
    TROUPE_TRY(check_blocked());
    return SSL_want_write(session_.get()) ? Opening::needs_output : Opening::needs_input;
  }

  Result<size_t> read(std::span<char> bytes) override { return transfer(SSL_read_ex, bytes); }
  Result<size_t> write(std::span<const char> bytes) override { return transfer(SSL_write_ex, bytes); }
  bool holds_input() const override { return SSL_pending(session_.get()) > 0; }

 private:
  static void clear_errors() {
    ERR_clear_error();
    errno = 0;
  }

  // OpenSSL hangs up on other protocols without a word. An alert lets a node without TLS say what is wrong.
  Status peek_first_byte() {
    const int fd = SSL_get_fd(session_.get());
    char first = 0;
    const ssize_t count = recv(fd, &first, 1, MSG_PEEK);
    if (count == 0) return hang_up();
    if (count < 0) return errno == EAGAIN ? Status() : socket_error(errno);
    heard_tls_ = starts_like_tls({&first, 1});
    if (heard_tls_) return {};
    constexpr std::array<char, 7> alert{SSL3_RT_ALERT, 3, 3, 0, 2, SSL3_AL_FATAL, SSL_AD_PROTOCOL_VERSION};
    send(fd, alert.data(), alert.size(), MSG_NOSIGNAL);
    return peer_lacks_tls();
  }

  Result<size_t> transfer(auto move_bytes, auto bytes) {
    clear_errors();
    size_t count = 0;
    if (move_bytes(session_.get(), bytes.data(), bytes.size(), &count) == 1) return count;
    TROUPE_TRY(check_blocked());
    return size_t{0};
  }

  // After a call that did not finish: success if it only has to wait for the socket.
  Status check_blocked() const {
    const int number = errno;
    switch (SSL_get_error(session_.get(), 0)) {
      case SSL_ERROR_WANT_READ:
      case SSL_ERROR_WANT_WRITE:
        return {};
      case SSL_ERROR_ZERO_RETURN:
        return hang_up();
      case SSL_ERROR_SYSCALL:
        return socket_error(number);
      default:
        return protocol_error();
    }
  }

  Error protocol_error() const {
    const int reason = ERR_GET_REASON(ERR_peek_error());
    const std::string text = openssl::take_error();
    if (const auto verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
      return unavailable("the peer's TLS certificate is refused: ", X509_verify_cert_error_string(verdict));
    }
    if (reason == SSL_R_WRONG_VERSION_NUMBER) return peer_lacks_tls();
    if (reason > SSL_AD_REASON_OFFSET) return unavailable("the peer refused this node's TLS handshake: ", text);
    return unavailable("TLS failed: ", text);
  }

  static Error peer_lacks_tls() { return unavailable("this node uses TLS and the peer does not"); }

  Owned<SSL> session_;
  bool heard_tls_ = false;
};

}  // namespace

Result<TlsContext> TlsContext::load(const std::filesystem::path& folder, const std::string& node) {
  const auto authority_path = openssl::CredentialFiles::of_authority(folder).certificate;
  const auto files = TROUPE_TRY(openssl::CredentialFiles::of_node(folder, node));
  const auto authority = TROUPE_TRY(openssl::read_certificate(authority_path));
  const auto own = TROUPE_TRY(openssl::read_credentials(files));
  if (const auto signed_by = openssl::check_signed_by(own.certificate.get(), authority.get()); !signed_by) {
    return signed_by.error().within(concat(files.certificate.string(), " is not signed by ", authority_path.string()));
  }

  Owned<SSL_CTX> owned(SSL_CTX_new(TLS_method()));
  SSL_CTX* context = owned.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) != 1 ||
      SSL_CTX_use_cert_and_key(context, own.certificate.get(), own.key.get(), nullptr, 1) != 1) {
    return bad_input("cannot use ", files.certificate.string(), ": ", openssl::take_error());
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN);
  // Processes end without saying goodbye, and BASP's lengths reveal a truncated message.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  return TlsContext(std::move(owned));
}

Result<Owned<SSL>> TlsContext::new_session(int fd) const {
  Owned<SSL> session(SSL_new(context_.get()));
  if (!session || SSL_set_fd(session.get(), fd) != 1) return internal_error(openssl::take_error());
  return session;
}

Result<std::unique_ptr<Channel>> TlsContext::accept(int fd) const {
  auto session = TROUPE_TRY(new_session(fd));
  SSL_set_accept_state(session.get());
  return std::make_unique<TlsChannel>(std::move(session));
}

Result<std::unique_ptr<Channel>> TlsContext::connect(int fd, const std::string& host) const {
  auto session = TROUPE_TRY(new_session(fd));
  X509_VERIFY_PARAM* checks = SSL_get0_param(session.get());
  X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  const auto ip = openssl::ip_address_in(host);
  const int set = ip ? X509_VERIFY_PARAM_set1_ip_asc(checks, ip->c_str())
                     : X509_VERIFY_PARAM_set1_host(checks, host.data(), host.size());
  // An empty name would turn the check off.
  if (set != 1 || host.empty()) return bad_input("no certificate can name the host '", host, "'");
  SSL_set_connect_state(session.get());
  return std::make_unique<TlsChannel>(std::move(session));
}

bool starts_like_tls(std::span<const char> bytes) {
  return !bytes.empty() && (bytes[0] == SSL3_RT_HANDSHAKE || bytes[0] == SSL3_RT_ALERT);
}

}  // namespace troupe
