#pragma once

#include <openssl/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/error.hpp"

namespace troupe::openssl {

struct Free {
  void operator()(BIO* bio) const;
  void operator()(EVP_PKEY* key) const;
  void operator()(SSL* session) const;
  void operator()(SSL_CTX* context) const;
  void operator()(X509* certificate) const;
  void operator()(X509_STORE* store) const;
  void operator()(X509_STORE_CTX* context) const;
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

// The reason for this thread's oldest OpenSSL error. Forgets them all.
std::string take_error();

// A certificate with the private key that belongs to it.
struct Credentials {
  Owned<X509> certificate;
  Owned<EVP_PKEY> key;
};

inline constexpr const char* authority_name = "ca";

// The two files of an authority or a node.
struct CredentialFiles {
  std::filesystem::path certificate;
  std::filesystem::path key;

  static CredentialFiles of_authority(const std::filesystem::path& folder);
  static Result<CredentialFiles> of_node(const std::filesystem::path& folder, const std::string& node);
};

// Both refuse a certificate that is not valid today.
Result<Owned<X509>> read_certificate(const std::filesystem::path& path);
Result<Credentials> read_credentials(const CredentialFiles& files);

Status check_signed_by(X509* certificate, X509* authority);

// The IP address that `host` spells, without its zone, or nothing if it is a name.
std::optional<std::string> ip_address_in(const std::string& host);

}  // namespace troupe::openssl
