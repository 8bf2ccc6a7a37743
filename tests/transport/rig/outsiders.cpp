#include "tests/transport/rig/outsiders.hpp"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <spawn.h>
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "tests/support/results.hpp"
#include "transport/caf/openssl.hpp"
#include "transport/certificates.hpp"

namespace troupe::test {
namespace {

void require(bool condition, const char* step) {
  if (!condition) throw std::runtime_error(concat("the test could not ", step));
}

void carry(const Socket& from, const Socket& to) {
  std::array<char, 4096> bytes{};
  const ssize_t count = recv(from.fd(), bytes.data(), bytes.size(), 0);
  if (count > 0) require(send(to.fd(), bytes.data(), count, MSG_NOSIGNAL) == count, "relay");
}

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  for (const Time deadline = Clock::now() + patience; Clock::now() < deadline;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

Authority::Authority() {
  const std::vector<CertifiedNode> nodes{
      {"a", "127.0.0.1"}, {"b", "127.0.0.1"}, {"six", "::1"}, {"named", "localhost"}};
  must(write_certificates(folder(), nodes));
}

void Authority::set_expiry(const std::string& node, int days) const {
  sign_again(node, [&](X509* certificate) { X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr); });
}

void Authority::forbid_dialling(const std::string& node) const {
  sign_again(node, [](X509* certificate) {
    X509_EXTENSION_free(X509_delete_ext(certificate, X509_get_ext_by_NID(certificate, NID_ext_key_usage, -1)));
    X509_EXTENSION* usage = X509V3_EXT_nconf_nid(nullptr, nullptr, NID_ext_key_usage, "serverAuth");
    X509_add_ext(certificate, usage, -1);
    X509_EXTENSION_free(usage);
  });
}

void Authority::sign_again(const std::string& node, const std::function<void(X509*)>& change) const {
  const auto authority = must(openssl::read_credentials(openssl::CredentialFiles::of_authority(folder())));
  const auto path = folder() / (node + ".crt");
  const auto certificate = must(openssl::read_certificate(path));
  change(certificate.get());
  require(X509_sign(certificate.get(), authority.key.get(), EVP_sha256()) > 0, "sign");
  const openssl::Owned<BIO> file(BIO_new_file(path.c_str(), "w"));
  require(PEM_write_bio_X509(file.get(), certificate.get()) == 1, "write a certificate");
}

PeerProcess::PeerProcess(const std::optional<TlsIdentity>& tls) {
  std::vector<std::string> words{PEER_PROGRAM};
  if (tls) words.insert(words.end(), {tls->folder.string(), tls->node});
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

  std::array<int, 2> ends{};
  require(pipe2(ends.data(), O_CLOEXEC) == 0, "make a pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const int failure = posix_spawn(&pid_, PEER_PROGRAM, &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::array<char, 16> port{};
  const ssize_t count = read(ends[0], port.data(), port.size() - 1);
  // Its later output must not raise SIGPIPE, so the pipe stays open.
  output_ = ends[0];
  require(failure == 0 && count > 0, "start the peer");
  address_ = {"127.0.0.1", static_cast<uint16_t>(std::stoi(port.data()))};
}

PeerProcess::~PeerProcess() {
  signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(output_);
}

void PeerProcess::signal(int number) const {
  kill(pid_, number);
}

void PeerProcess::freeze() const {
  signal(SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

Duration PeerProcess::cpu_time() const {
  clockid_t clock{};
  timespec time{};
  require(clock_getcpuclockid(pid_, &clock) == 0 && clock_gettime(clock, &time) == 0, "read the peer's CPU time");
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

RawClient::RawClient(const Address& address, const std::optional<TlsIdentity>& tls)
    : socket_(must(Socket::connect(address, patience))) {
  std::signal(SIGPIPE, SIG_IGN);
  fcntl(socket_.fd(), F_SETFL, 0);
  if (!tls) return;
  const openssl::Owned<SSL_CTX> context(SSL_CTX_new(TLS_client_method()));
  if (!tls->node.empty()) {
    const std::string stem = tls->folder / tls->node;
    require(SSL_CTX_use_certificate_file(context.get(), (stem + ".crt").c_str(), SSL_FILETYPE_PEM) == 1 &&
                SSL_CTX_use_PrivateKey_file(context.get(), (stem + ".key").c_str(), SSL_FILETYPE_PEM) == 1,
            "load its certificate");
  }
  session_ = {SSL_new(context.get()), SSL_free};
  SSL_set_fd(session_.get(), socket_.fd());
  require(SSL_connect(session_.get()) == 1, "start TLS");
}

void RawClient::send(std::string_view bytes) {
  if (session_) {
    SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size()));
  } else {
    ::send(socket_.fd(), bytes.data(), bytes.size(), 0);
  }
}

bool RawClient::is_closed_within(Duration limit) {
  pollfd watched{.fd = socket_.fd(), .events = POLLRDHUP};
  return poll(&watched, 1, static_cast<int>(limit / std::chrono::milliseconds(1))) == 1;
}

Relay::Relay(const Address& target)
    : listener_(must(Socket::listen(any_loopback_port))), target_(must(Socket::connect(target, patience))) {}

void Relay::run_until(const std::function<bool()>& done) {
  const auto step = [&] {
    if (dialler_) {
      carry(*dialler_, target_);
      carry(target_, *dialler_);
    } else if (auto accepted = must(Socket::accept(listener_.fd()))) {
      dialler_.emplace(std::move(*accepted));
    }
    return done();
  };
  require(eventually(step), "finish relaying");
}

struct LogCapture::State {
  std::shared_ptr<spdlog::logger> previous = spdlog::default_logger();
  std::shared_ptr<spdlog::sinks::ringbuffer_sink_mt> sink = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(100);
};

LogCapture::LogCapture() : state_(std::make_unique<State>()) {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("capture", state_->sink));
}

LogCapture::~LogCapture() {
  spdlog::set_default_logger(state_->previous);
}

std::vector<std::string> LogCapture::lines() const {
  eventually([&] { return !state_->sink->last_raw().empty(); });
  return state_->sink->last_formatted();
}

}  // namespace troupe::test
