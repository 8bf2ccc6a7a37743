#pragma once

#include <openssl/types.h>
#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/files.hpp"
#include "transport/caf/socket.hpp"
#include "transport/network.hpp"

// What stands around a node under test, all on loopback.
namespace troupe::test {

inline constexpr auto patience = std::chrono::seconds(20);
inline const Address any_loopback_port{"127.0.0.1", 0};

// Whether the condition came true in time.
bool eventually(const std::function<bool()>& condition);

// Certificates for the nodes "a" and "b" at 127.0.0.1, "six" at ::1 and "named" at localhost.
class Authority {
 public:
  Authority();
  const std::filesystem::path& folder() const { return folder_.path(); }
  TlsIdentity identity(const std::string& node) const { return {folder(), node}; }
  // Signs NODE.crt again, to end that many days from now.
  void set_expiry(const std::string& node, int days) const;
  // Signs NODE.crt again, for use by servers only.
  void forbid_dialling(const std::string& node) const;

 private:
  void sign_again(const std::string& node, const std::function<void(X509*)>& change) const;

  TempFolder folder_;
};

// A second process with an echoing actor.
class PeerProcess {
 public:
  explicit PeerProcess(const std::optional<TlsIdentity>& tls);
  ~PeerProcess();
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;

  const Address& address() const { return address_; }
  void signal(int number) const;
  // Returns once every thread has stopped.
  void freeze() const;
  // How long it has run on a core.
  Duration cpu_time() const;

 private:
  pid_t pid_ = 0;
  int output_ = -1;
  Address address_;
};

// A connection that sends whatever the test wants: inside TLS if `tls` is given, and then with no certificate if the
// node's name is empty.
class RawClient {
 public:
  explicit RawClient(const Address& address, const std::optional<TlsIdentity>& tls = std::nullopt);

  void send(std::string_view bytes);

  bool is_closed_within(Duration limit);

 private:
  Socket socket_;
  std::shared_ptr<SSL> session_;
};

// Carries one connection to `target`.
class Relay {
 public:
  explicit Relay(const Address& target);

  Address address() const { return listener_.local_address(); }
  // Carries bytes until `done`.
  void run_until(const std::function<bool()>& done);
  // The target is not told.
  void hang_up_on_dialler() { dialler_.reset(); }

 private:
  Socket listener_;
  Socket target_;
  std::optional<Socket> dialler_;
};

// The warnings that are logged while it exists.
class LogCapture {
 public:
  LogCapture();
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;

  // Waits for the first.
  std::vector<std::string> lines() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe::test
