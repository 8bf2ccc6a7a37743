#include "transport/certificates.hpp"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <chrono>
#include <ctime>

#include "transport/caf/openssl.hpp"
#include "transport/caf/socket.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using openssl::CredentialFiles;
using openssl::Credentials;
using openssl::Owned;

constexpr int authority_days = 20 * 365;
constexpr int node_days = 2 * 365;
constexpr int renewal_days = 30;
// For machines whose clocks run behind.
constexpr int backdated_days = 1;

struct Extension {
  int id;
  std::string value;
};

bool add_extension(X509* certificate, X509* issuer, const Extension& extension) {
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  X509_EXTENSION* encoded = X509V3_EXT_nconf_nid(nullptr, &context, extension.id, extension.value.c_str());
  const bool added = encoded != nullptr && X509_add_ext(certificate, encoded, -1) == 1;
  X509_EXTENSION_free(encoded);
  return added;
}

bool describe(X509* certificate, const std::string& name, int days) {
  const std::string common_name = name.substr(0, ub_common_name);
  uint64_t serial = 0;
  return RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof(serial)) == 1 &&
         ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1U) == 1 &&
         X509_set_version(certificate, X509_VERSION_3) == 1 &&
         X509_time_adj_ex(X509_getm_notBefore(certificate), -backdated_days, 0, nullptr) != nullptr &&
         X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr) != nullptr &&
         X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
                                    reinterpret_cast<const unsigned char*>(common_name.c_str()), -1, -1, 0) == 1;
}

// Without an authority, the certificate signs itself.
Result<Credentials> issue(const std::string& name, int days, std::vector<Extension> extensions,
                          const Credentials* authority) {
  Credentials made{Owned<X509>(X509_new()), Owned<EVP_PKEY>(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))};
  X509* certificate = made.certificate.get();
  const Credentials& signer = authority != nullptr ? *authority : made;
  X509* issuer = signer.certificate.get();
  extensions.push_back({NID_subject_key_identifier, "hash"});
  extensions.push_back({NID_authority_key_identifier, "keyid"});
  const auto add = [&](const Extension& extension) { return add_extension(certificate, issuer, extension); };
  if (certificate == nullptr || !made.key || !describe(certificate, name, days) ||
      X509_set_pubkey(certificate, made.key.get()) != 1 ||
      X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) != 1 || !std::ranges::all_of(extensions, add) ||
      X509_sign(certificate, signer.key.get(), EVP_sha256()) <= 0) {
    return bad_input("cannot make a certificate for ", name, ": ", openssl::take_error());
  }
  return made;
}

Result<Credentials> issue_authority() {
  return issue("Troupe cluster authority", authority_days,
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"}, {NID_key_usage, "critical,keyCertSign"}},
               nullptr);
}

Result<Credentials> issue_node(const CertifiedNode& node, const Credentials& authority) {
  const auto ip = openssl::ip_address_in(node.host);
  return issue(node.name, node_days,
               {{NID_basic_constraints, "critical,CA:FALSE"},
                {NID_key_usage, "critical,digitalSignature"},
                {NID_ext_key_usage, "serverAuth,clientAuth"},
                {NID_subject_alt_name, ip ? "IP:" + *ip : "DNS:" + node.host}},
               &authority);
}

// The file appears whole or not at all, and is private until then.
Status write_pem(const fs::path& path, mode_t mode, const auto& write) {
  std::string draft = path.string() + ".XXXXXX";
  const int fd = mkostemp(draft.data(), O_CLOEXEC);
  if (fd < 0) return unavailable("cannot write ", path.string(), ": ", system_message(errno));
  const Owned<BIO> file(BIO_new_fd(fd, BIO_CLOSE));
  if (file && write(file.get()) == 1 && fchmod(fd, mode) == 0 && fsync(fd) == 0 &&
      rename(draft.c_str(), path.c_str()) == 0) {
    return {};
  }
  const int number = errno;
  unlink(draft.c_str());
  return unavailable("cannot write ", path.string(), ": ", system_message(number));
}

Status save(const Credentials& credentials, const CredentialFiles& files, std::vector<fs::path>& written) {
  TROUPE_TRY(write_pem(files.key, 0600, [&](BIO* file) {
    return PEM_write_bio_PrivateKey(file, credentials.key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  }));
  TROUPE_TRY(write_pem(files.certificate, 0644,
                       [&](BIO* file) { return PEM_write_bio_X509(file, credentials.certificate.get()); }));
  written.insert(written.end(), {files.certificate, files.key});
  return {};
}

Result<Credentials> find_or_make_authority(const fs::path& folder, std::vector<fs::path>& written) {
  const auto files = CredentialFiles::of_authority(folder);
  std::error_code ignored;
  const bool has_key = fs::exists(files.key, ignored);
  const bool has_certificate = fs::exists(files.certificate, ignored);
  if (has_key && has_certificate) return openssl::read_credentials(files);
  if (has_key || has_certificate) {
    return bad_input((has_key ? files.certificate : files.key).string(),
                     " is missing: restore it, or empty the folder to make new certificates for every node");
  }
  auto authority = TROUPE_TRY(issue_authority());
  TROUPE_TRY(save(authority, files, written));
  return authority;
}

bool still_serves(const CredentialFiles& files, const std::string& host, const Credentials& authority) {
  const auto existing = openssl::read_credentials(files);
  if (!existing) return false;
  X509* certificate = existing->certificate.get();
  const auto ip = openssl::ip_address_in(host);
  const int names_host =
      ip ? X509_check_ip_asc(certificate, ip->c_str(), 0)
         : X509_check_host(certificate, host.data(), host.size(), X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, nullptr);
  time_t renewal =
      std::chrono::system_clock::to_time_t(std::chrono::system_clock::now() + std::chrono::days(renewal_days));
  return names_host == 1 && X509_cmp_time(X509_get0_notAfter(certificate), &renewal) > 0 &&
         openssl::check_signed_by(certificate, authority.certificate.get());
}

Status check_nodes(const fs::path& folder, std::span<const CertifiedNode> nodes) {
  // A comma would start a second name in OpenSSL's syntax, and a star would be a wildcard.
  const auto fits_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_'; };
  for (const CertifiedNode& node : nodes) {
    TROUPE_TRY(CredentialFiles::of_node(folder, node.name));
    if (std::ranges::count(nodes, node.name, &CertifiedNode::name) > 1) {
      return bad_input("two nodes are named '", node.name, "'");
    }
    if (node.host.empty() || !(openssl::ip_address_in(node.host) || std::ranges::all_of(node.host, fits_name))) {
      return bad_input("node ", node.name, ": '", node.host, "' is not a host name or IP address");
    }
  }
  return {};
}

}  // namespace

Result<std::vector<fs::path>> write_certificates(const fs::path& folder, std::span<const CertifiedNode> nodes) {
  TROUPE_TRY(check_nodes(folder, nodes));
  std::error_code failure;
  // A folder that exists may hold other things, so its mode is its owner's choice.
  if (fs::create_directories(folder, failure)) fs::permissions(folder, fs::perms::owner_all, failure);
  if (failure) return unavailable("cannot make the folder ", folder.string(), ": ", failure.message());

  std::vector<fs::path> written;
  const auto authority = TROUPE_TRY(find_or_make_authority(folder, written));
  for (const CertifiedNode& node : nodes) {
    const auto files = TROUPE_TRY(CredentialFiles::of_node(folder, node.name));
    if (still_serves(files, node.host, authority)) continue;
    const auto credentials = TROUPE_TRY(issue_node(node, authority));
    TROUPE_TRY(save(credentials, files, written));
  }
  return written;
}

}  // namespace troupe
