#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "transport/caf/channel.hpp"
#include "transport/caf/openssl.hpp"

namespace troupe {

// Makes TLS 1.3 channels that open only to a holder of a certificate from the cluster's authority.
// The thread that uses them must block SIGPIPE.
class TlsContext {
 public:
  static Result<TlsContext> load(const std::filesystem::path& folder, const std::string& node);

  Result<std::unique_ptr<Channel>> accept(int fd) const;
  // The peer's certificate must also name `host`.
  Result<std::unique_ptr<Channel>> connect(int fd, const std::string& host) const;

 private:
  explicit TlsContext(openssl::Owned<SSL_CTX> context) : context_(std::move(context)) {}

  Result<openssl::Owned<SSL>> new_session(int fd) const;

  openssl::Owned<SSL_CTX> context_;
};

// Whether a peer's first bytes are a TLS handshake or alert record. No BASP header starts that way.
bool starts_like_tls(std::span<const char> bytes);

}  // namespace troupe
