#include <deque>
#include <random>

#include "base/units.hpp"
#include "tests/support/results.hpp"
#include "tests/transport/rig/node.hpp"
#include "tests/transport/rig/outsiders.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// From CAF's basp/message_type.hpp and basp/header.hpp.
enum class Operation : uint8_t { server_handshake, client_handshake, direct, routed, monitor, down, heartbeat };

std::string big_endian(uint64_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

// Passes CAF's own checks, if a message of that operation can have that size.
std::string header(Operation operation, uint64_t payload_bytes, uint64_t receiver = 1, uint8_t flags = 0) {
  const bool has_receiver = operation >= Operation::direct && operation <= Operation::monitor;
  return big_endian(static_cast<uint8_t>(operation), 1) + big_endian(flags, 3) + big_endian(payload_bytes, 4) +
         big_endian(operation == Operation::server_handshake ? 3 : 0, 8) +
         big_endian(operation == Operation::down ? 1 : 0, 8) + big_endian(has_receiver ? receiver : 0, 8);
}

std::string client_handshake() {
  const std::string node_id =
      big_endian(static_cast<uint64_t>(caf::atom("default")), 8) + big_endian(1234, 4) + std::string(20, 'h');
  return header(Operation::client_handshake, node_id.size()) + node_id;
}

class Port : public testing::TestWithParam<bool> {
 protected:
  std::optional<TlsIdentity> as(const std::string& node) const {
    return GetParam() ? std::optional(authority.identity(node)) : std::nullopt;
  }

  void expect_refusal(const std::string& bytes, const std::string& reason) {
    const LogCapture log;
    Node server(as("b"));
    RawClient client(server.serve(), as("a"));
    client.send(bytes);
    EXPECT_TRUE(client.is_closed_within(patience));
    EXPECT_THAT(log.lines(), ElementsAre(HasSubstr(reason)));
  }

  void expect_service(const Address& address) {
    Node client(as("a"));
    EXPECT_EQ(must(client.call(must(client.dial(address)), "hi")), "hi");
  }

  Authority authority;
};

INSTANTIATE_TEST_SUITE_P(, Port, testing::Bool(), [](const auto& each) { return each.param ? "tls" : "plain"; });

TEST_P(Port, RefusesOversizedMessagesAtTheirHeader) {
  expect_refusal(header(Operation::client_handshake, 512 * MiB), "the limit is " + format_size(4 * KiB));
  expect_refusal(header(Operation::direct, 4 * KiB + 1), "the limit is " + format_size(4 * KiB));
  expect_refusal(client_handshake() + header(Operation::direct, 64 * MiB + 1), "the limit is " + format_size(64 * MiB));
}

TEST_P(Port, RefusesMessagesOutOfTurn) {
  expect_refusal(header(Operation::client_handshake, 0), "unexpected message");
  expect_refusal(header(Operation::server_handshake, 8), "unexpected message");
  expect_refusal(header(Operation::direct, 8), "unexpected message");
  expect_refusal(client_handshake() + client_handshake(), "unexpected message");
  expect_refusal(client_handshake() + header(Operation::direct, 8, static_cast<uint64_t>(caf::atom("SpawnServ")), 1),
                 "unexpected message");
  expect_refusal(header(Operation::client_handshake, 8) + std::string(8, 0), "bad handshake");
  expect_refusal(std::string(40, 'x'), "does not speak Troupe's protocol");
}

TEST_P(Port, SurvivesGarbage) {
  const LogCapture log;
  Node server(as("b"));
  const Address address = server.serve();
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string garbage(1 + random() % 200, 0);
    for (char& byte : garbage) byte = static_cast<char>(random() % 3 == 0 ? 0 : random());
    const auto framed =
        header(static_cast<Operation>(random() % 7), garbage.size(), server.echo_actor().id()) + garbage;
    const int depth = round % 3;
    RawClient client(address, depth == 0 ? std::nullopt : as("a"));
    // The tail is no header, so the server ends the connection once it has been through the rest.
    client.send((depth == 0 ? garbage : depth == 1 ? framed : client_handshake() + framed) + std::string(32, 'x'));
    ASSERT_TRUE(client.is_closed_within(patience)) << round;
  }
  expect_service(address);
  EXPECT_LT(log.lines().size(), 10);
}

TEST_P(Port, ClosesStalledConnectionsWithoutSpinning) {
  const PeerProcess peer(as("b"));
  const Duration cpu_before = peer.cpu_time();
  const Time start = Clock::now();
  RawClient silent(peer.address());
  RawClient mid_opening(peer.address());
  mid_opening.send(GetParam() ? "\x16\x03" : "\x01");
  RawClient mid_message(peer.address(), as("a"));
  mid_message.send(client_handshake() + header(Operation::direct, 100));
  RawClient never_greeting(peer.address(), as("a"));
  EXPECT_TRUE(eventually([&] {
    never_greeting.send(header(Operation::heartbeat, 0));
    return never_greeting.is_closed_within(std::chrono::milliseconds(200));
  }));
  for (RawClient* client : {&silent, &mid_opening, &mid_message}) EXPECT_TRUE(client->is_closed_within(patience));
  EXPECT_LT(peer.cpu_time() - cpu_before, (Clock::now() - start) / 20);
}

TEST_P(Port, KeepsALinkWhoseMessageArrivesSlowly) {
  Node server(as("b"));
  RawClient client(server.serve(), as("a"));
  client.send(client_handshake() + header(Operation::direct, 100));
  for (int i = 0; i < 16; ++i) {
    client.send("x");
    ASSERT_FALSE(client.is_closed_within(std::chrono::milliseconds(250)));
  }
}

TEST_P(Port, BoundsUnfinishedHandshakesAndStillAdmitsPeers) {
  const LogCapture log;
  Node server(as("b"));
  const Address address = server.serve();
  std::deque<RawClient> idle;
  for (int i = 0; i < 200; ++i) idle.emplace_back(address);
  expect_service(address);
  EXPECT_GE(std::ranges::count_if(idle, [](RawClient& client) { return client.is_closed_within({}); }), 200 - 128);
  EXPECT_THAT(log.lines(), ElementsAre(HasSubstr("too many unfinished handshakes")));
}

struct Handshake : testing::Test {
  void expect_refusal(const std::optional<TlsIdentity>& dialler, const std::optional<TlsIdentity>& listener,
                      const std::string& dial_error, const std::string& logged) {
    const LogCapture log;
    Node server(listener);
    Node client(dialler);
    const Address address = server.serve();
    for (int i = 0; i < 5; ++i) EXPECT_THAT(client.dial(address), FailsWith(dial_error));
    EXPECT_THAT(log.lines(), ElementsAre(HasSubstr(logged)));
  }

  void expect_client_refused(const TlsIdentity& identity, const std::string& logged) {
    const LogCapture log;
    Node server(ours.identity("b"));
    RawClient client(server.serve(), identity);
    EXPECT_TRUE(client.is_closed_within(patience));
    EXPECT_THAT(log.lines(), ElementsAre(HasSubstr(logged)));
  }

  Authority ours;
  Authority theirs;
};

TEST_F(Handshake, BothSidesSayWhenOnlyOneUsesTls) {
  const std::string here = "this node uses TLS and the peer does not";
  const std::string there = "the peer uses TLS and this node does not";
  expect_refusal(ours.identity("a"), std::nullopt, here, there);
  expect_refusal(std::nullopt, ours.identity("b"), there, here);
}

TEST_F(Handshake, TheDiallerRefusesAnotherAuthority) {
  expect_refusal(ours.identity("a"), theirs.identity("b"), "certificate is refused", "unknown ca");
}

TEST_F(Handshake, TheDiallerChecksTheHostThatItDialled) {
  expect_refusal(ours.identity("a"), ours.identity("named"), "IP address mismatch", "bad certificate");
  Node server(ours.identity("b"));
  Node client(ours.identity("a"));
  EXPECT_THAT(client.dial(server.serve("localhost")), FailsWith("hostname mismatch"));
}

TEST_F(Handshake, TheListenerNeedsAValidCertificateFromItsAuthority) {
  expect_client_refused(ours.identity(""), "did not return a certificate");
  expect_client_refused(theirs.identity("a"), "certificate is refused");
  ours.set_expiry("a", -1);
  expect_client_refused(ours.identity("a"), "certificate has expired");
}

TEST_F(Handshake, ADiallerLearnsThatItsCertificateWasRefused) {
  const LogCapture log;
  Node server(ours.identity("b"));
  ours.forbid_dialling("a");
  Node client(ours.identity("a"));
  EXPECT_THAT(client.dial(server.serve()), FailsWith("the peer refused this node's TLS handshake"));
  EXPECT_THAT(log.lines(), ElementsAre(HasSubstr("certificate purpose")));
}

}  // namespace
}  // namespace troupe::test
