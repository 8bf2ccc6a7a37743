#include "transport/caf/openssl.hpp"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <strings.h>

#include <cerrno>

#include "transport/caf/socket.hpp"

namespace troupe::openssl {
namespace {

template <class T>
Result<Owned<T>> read_pem(const std::filesystem::path& path, T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                          std::string_view expected) {
  const Owned<BIO> file(BIO_new_file(path.c_str(), "r"));
  if (!file) {
    const int number = errno;
    ERR_clear_error();
    return bad_input("cannot read ", path.string(), ": ", system_message(number),
                     number == ENOENT ? "; `troupe certs` makes it" : "");
  }
  // OpenSSL's default would ask for a password at the terminal.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  Owned<T> parsed(parse(file.get(), nullptr, no_password, nullptr));
  ERR_clear_error();
  if (!parsed) return bad_input(path.string(), " is not ", expected, " in PEM format");
  return parsed;
}

}  // namespace

void Free::operator()(BIO* bio) const {
  BIO_free(bio);
}
void Free::operator()(EVP_PKEY* key) const {
  EVP_PKEY_free(key);
}
void Free::operator()(SSL* session) const {
  SSL_free(session);
}
void Free::operator()(SSL_CTX* context) const {
  SSL_CTX_free(context);
}
void Free::operator()(X509* certificate) const {
  X509_free(certificate);
}
void Free::operator()(X509_STORE* store) const {
  X509_STORE_free(store);
}
void Free::operator()(X509_STORE_CTX* context) const {
  X509_STORE_CTX_free(context);
}

std::string take_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "unknown OpenSSL error";
}

CredentialFiles CredentialFiles::of_authority(const std::filesystem::path& folder) {
  return {folder / concat(authority_name, ".crt"), folder / concat(authority_name, ".key")};
}

Result<CredentialFiles> CredentialFiles::of_node(const std::filesystem::path& folder, const std::string& node) {
  if (strcasecmp(node.c_str(), authority_name) == 0) {
    return bad_input("a node that uses TLS cannot be named '", node, "', like the certificate authority's files");
  }
  if (node.empty() || node.find('/') != std::string::npos) {
    return bad_input("the node name '", node, "' cannot be used as a file name");
  }
  return CredentialFiles{folder / (node + ".crt"), folder / (node + ".key")};
}

Result<Owned<X509>> read_certificate(const std::filesystem::path& path) {
  auto certificate = TROUPE_TRY(read_pem(path, PEM_read_bio_X509, "a certificate"));
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) <= 0) {
    return bad_input(path.string(), " has expired");
  }
  if (X509_cmp_current_time(X509_get0_notBefore(certificate.get())) >= 0) {
    return bad_input(path.string(), " is not valid yet; check this machine's clock");
  }
  return certificate;
}

Result<Credentials> read_credentials(const CredentialFiles& files) {
  auto certificate = TROUPE_TRY(read_certificate(files.certificate));
  auto key = TROUPE_TRY(read_pem(files.key, PEM_read_bio_PrivateKey, "an unencrypted private key"));
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    ERR_clear_error();
    return bad_input(files.key.string(), " is not the key of ", files.certificate.string());
  }
  return Credentials{std::move(certificate), std::move(key)};
}

Status check_signed_by(X509* certificate, X509* authority) {
  const Owned<X509_STORE> store(X509_STORE_new());
  const Owned<X509_STORE_CTX> check(X509_STORE_CTX_new());
  if (!store || !check || X509_STORE_add_cert(store.get(), authority) != 1 ||
      X509_STORE_CTX_init(check.get(), store.get(), certificate, nullptr) != 1) {
    return internal_error(take_error());
  }
  if (X509_verify_cert(check.get()) == 1) return {};
  ERR_clear_error();
  return bad_input(X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get())));
}

std::optional<std::string> ip_address_in(const std::string& host) {
  std::string text = host.substr(0, host.find('%'));
  in6_addr parsed{};
  if (inet_pton(AF_INET, text.c_str(), &parsed) == 1 || inet_pton(AF_INET6, text.c_str(), &parsed) == 1) return text;
  return std::nullopt;
}

}  // namespace troupe::openssl
