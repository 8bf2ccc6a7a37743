#pragma once

#include <caf/actor.hpp>
#include <caf/fwd.hpp>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/error.hpp"
#include "cluster/config.hpp"

namespace troupe {

// Finds the actor that is published at an address.
class Dialer {
 public:
  using Done = std::function<void(Result<caf::actor>)>;

  virtual ~Dialer() = default;

  // Returns at once. `done` runs once, on any thread, within a few seconds; one dial never delays another.
  virtual void dial(const Address& address, Done done) = 0;
};

// The files that `troupe certs` wrote, and which node's to use.
struct TlsIdentity {
  std::filesystem::path folder;
  std::string node;
};

struct NetworkOptions {
  std::optional<TlsIdentity> tls;
  std::function<void(caf::actor_system_config&)> register_messages;
};

// This process as a CAF node. When a peer dies, freezes or is cut off, its actors go down for those who monitor
// them: at once if it died, otherwise within four seconds.
class Network : public Dialer {
 public:
  static Result<std::unique_ptr<Network>> start(const NetworkOptions& options);

  virtual caf::actor_system& system() = 0;

  // Listens on that address alone, and returns the port.
  virtual Result<uint16_t> publish(const caf::actor& actor, const Address& address) = 0;
};

}  // namespace troupe
