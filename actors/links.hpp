#pragma once

#include <functional>
#include <map>
#include <string>

#include "actors/actor.hpp"
#include "cluster/control/backoff.hpp"
#include "transport/network.hpp"

namespace troupe {

// An actor's connections to named peers, dialled again whenever they break.
class Links {
 public:
  struct Hooks {
    std::function<void(const std::string& name, const caf::actor& peer)> up;
    std::function<void(const std::string& name)> down;
  };

  Links(Actor& owner, Dialer& dialer, Hooks hooks) : owner_(owner), dialer_(dialer), hooks_(std::move(hooks)) {}

  // A peer that is no longer wanted keeps a working link, since the list may come from a controller that has not
  // heard from every node yet; it is just not dialled again.
  void want(const std::map<std::string, Address>& peers);
  // Pass on every lost actor.
  void lost(const caf::actor_addr& actor);

  // Null unless connected.
  caf::actor find(const std::string& name) const;
  const std::string* name_of(const caf::actor_addr& actor) const;
  // Why the last dial or connection failed; empty if it has not.
  std::string error(const std::string& name) const;

 private:
  struct Link {
    Address address;
    bool wanted = true;
    uint64_t serial = 0;  // tells this link's dials from those of one that it replaced
    caf::actor peer;
    std::string error;
    Backoff backoff{std::chrono::milliseconds(20), std::chrono::seconds(1)};
  };

  Link* current(const std::string& name, uint64_t serial);
  void dial(const std::string& name, uint64_t serial);
  void retry(const std::string& name, Link& link, std::string error);

  Actor& owner_;
  Dialer& dialer_;
  Hooks hooks_;
  std::map<std::string, Link> links_;
  std::map<caf::actor_addr, std::string> names_;
  uint64_t serials_ = 0;
};

}  // namespace troupe
