#include "transport/certificates.hpp"

#include "tests/support/results.hpp"
#include "tests/transport/rig/outsiders.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

Result<std::vector<std::string>> certify(const fs::path& folder, const std::vector<CertifiedNode>& nodes) {
  const auto written = TROUPE_TRY(write_certificates(folder, nodes));
  std::vector<std::string> names(written.size());
  std::ranges::transform(written, names.begin(), [&](const fs::path& path) { return fs::relative(path, folder); });
  return names;
}

TEST(Certificates, AreWrittenWithPrivateKeys) {
  const TempFolder parent;
  const fs::path folder = parent.path() / "new" / "tls";
  EXPECT_THAT(must(certify(folder, {{"a", "gpu-a.example"}})), ElementsAre("ca.crt", "ca.key", "a.crt", "a.key"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 4);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms(0700));
  for (const char* key : {"ca.key", "a.key"}) EXPECT_EQ(fs::status(folder / key).permissions(), fs::perms(0600));
}

TEST(Certificates, AreKeptWhenANodeIsAdded) {
  const Authority authority;
  const std::string before = read_file(authority.folder() / "ca.crt");
  std::vector<CertifiedNode> nodes{{"a", "127.0.0.1"}, {"six", "0::1"}, {"named", "LocalHost"}};
  EXPECT_THAT(must(certify(authority.folder(), nodes)), IsEmpty());
  nodes.push_back({"c", "10.0.0.3"});
  EXPECT_THAT(must(certify(authority.folder(), nodes)), ElementsAre("c.crt", "c.key"));
  EXPECT_EQ(read_file(authority.folder() / "ca.crt"), before);
  must(Network::start({.tls = authority.identity("c")}));
}

TEST(Certificates, AreReissuedWhenTheyNoLongerServe) {
  const Authority authority;
  const auto expect_reissue = [&](const std::string& host) {
    EXPECT_THAT(must(certify(authority.folder(), {{"a", host}})), ElementsAre("a.crt", "a.key"));
  };
  authority.set_expiry("a", 29);
  expect_reissue("127.0.0.1");
  fs::remove(authority.folder() / "a.key");
  expect_reissue("127.0.0.1");
  const Authority other;
  for (const char* name : {"a.crt", "a.key"}) write_file(authority.folder() / name, read_file(other.folder() / name));
  expect_reissue("127.0.0.1");
  expect_reissue("10.0.0.1");
  expect_reissue("a");
}

TEST(Certificates, AnAuthorityIsNeverReplaced) {
  const Authority authority;
  write_file(authority.folder() / "ca.key", "damaged");
  EXPECT_THAT(certify(authority.folder(), {}), FailsWith("ca.key is not an unencrypted private key"));
  fs::remove(authority.folder() / "ca.key");
  EXPECT_THAT(certify(authority.folder(), {}), FailsWith("ca.key is missing"));
}

TEST(Certificates, BadNodesAreRefusedBeforeAnythingIsWritten) {
  const TempFolder folder;
  EXPECT_THAT(certify(folder.path(), {{"ca", "h"}}), FailsWith("cannot be named 'ca'"));
  EXPECT_THAT(certify(folder.path(), {{"../a", "h"}}), FailsWith("file name"));
  EXPECT_THAT(certify(folder.path(), {{"a", "h"}, {"a", "i"}}), FailsWith("two nodes"));
  for (const char* host : {"", "h,DNS:i", "*.example"}) {
    EXPECT_THAT(certify(folder.path(), {{"a", host}}), FailsWith("not a host name"));
  }
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Certificates, ANodeDoesNotStartWithUnusableFiles) {
  const Authority other;
  const auto start_with = [](const char* name, const std::optional<std::string>& content) {
    const Authority authority;
    fs::remove(authority.folder() / name);
    if (content) write_file(authority.folder() / name, *content);
    return Network::start({.tls = authority.identity("a")});
  };
  for (const char* name : {"ca.crt", "a.crt", "a.key"}) {
    EXPECT_THAT(start_with(name, std::nullopt), FailsWith(concat(name, ": No such file")));
    EXPECT_THAT(start_with(name, "text"), FailsWith(concat(name, " is not a")));
  }
  EXPECT_THAT(start_with("a.key", read_file(other.folder() / "a.key")), FailsWith("a.key is not the key of"));
  EXPECT_THAT(start_with("ca.crt", read_file(other.folder() / "ca.crt")), FailsWith("a.crt is not signed by"));
  EXPECT_TRUE(start_with("ca.key", std::nullopt));
  other.set_expiry("a", -1);
  EXPECT_THAT(Network::start({.tls = other.identity("a")}), FailsWith("a.crt has expired"));
}

TEST(Certificates, MayHaveAByteOrderMarkAndWindowsLineEnds) {
  const Authority authority;
  for (const char* name : {"ca.crt", "a.crt", "a.key"}) {
    std::string saved = "\xEF\xBB\xBF";
    for (const char c : read_file(authority.folder() / name)) saved += c == '\n' ? "\r\n" : std::string(1, c);
    write_file(authority.folder() / name, saved);
  }
  EXPECT_NO_THROW(must(Network::start({.tls = authority.identity("a")})));
}

}  // namespace
}  // namespace troupe::test
