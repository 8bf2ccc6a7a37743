#include "actors/links.hpp"

namespace troupe {

void Links::want(const std::map<std::string, Address>& peers) {
  for (auto& [name, link] : links_) link.wanted = peers.contains(name);
  std::erase_if(links_, [](const auto& entry) { return !entry.second.wanted && !entry.second.peer; });
  for (const auto& [name, address] : peers) {
    Link& link = links_[name];
    if (link.serial != 0 && link.address == address) continue;
    const caf::actor replaced = std::exchange(link, {.address = address, .serial = ++serials_}).peer;
    if (replaced) {
      names_.erase(replaced.address());
      hooks_.down(name);
    }
    dial(name, link.serial);
  }
}

void Links::lost(const caf::actor_addr& actor) {
  const auto entry = names_.extract(actor);
  if (!entry) return;
  const std::string& name = entry.mapped();
  Link& link = links_.at(name);
  link.peer = nullptr;
  if (link.wanted) {
    retry(name, link, "the connection was lost");
  } else {
    links_.erase(name);
  }
  hooks_.down(name);
}

caf::actor Links::find(const std::string& name) const {
  const auto link = links_.find(name);
  return link == links_.end() ? nullptr : link->second.peer;
}

const std::string* Links::name_of(const caf::actor_addr& actor) const {
  const auto entry = names_.find(actor);
  return entry == names_.end() ? nullptr : &entry->second;
}

std::string Links::error(const std::string& name) const {
  const auto link = links_.find(name);
  return link == links_.end() ? "" : link->second.error;
}

Links::Link* Links::current(const std::string& name, uint64_t serial) {
  const auto link = links_.find(name);
  return link != links_.end() && link->second.serial == serial ? &link->second : nullptr;
}

void Links::dial(const std::string& name, uint64_t serial) {
  const Link* dialled = current(name, serial);
  if (dialled == nullptr) return;
  dialer_.dial(dialled->address, [this, owner = owner_.handle(), name, serial](const Result<caf::actor>& peer) {
    Actor::post(owner, [this, name, serial, peer] {
      Link* link = current(name, serial);
      if (link == nullptr) return;
      if (!peer) return retry(name, *link, peer.error().message);
      // A dead peer's port may have gone to another.
      if (!names_.emplace(peer->address(), name).second) return retry(name, *link, "another actor has its address");
      link->peer = *peer;
      link->error.clear();
      link->backoff.reset();
      owner_.watch(*peer);
      hooks_.up(name, *peer);
    });
  });
}

void Links::retry(const std::string& name, Link& link, std::string error) {
  link.error = std::move(error);
  owner_.after(link.backoff.next(), [this, name, serial = link.serial] { dial(name, serial); });
}

}  // namespace troupe
