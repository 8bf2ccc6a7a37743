#pragma once

#include <map>

#include "actors/wire.hpp"
#include "transport/block_transport.hpp"

// What workers and stores both say of their blocks.
namespace troupe::wire {

inline void write(msg::Worker::Blocks::Builder out, const BlockCounts& counts) {
  out.setTotal(counts.total);
  out.setFree(counts.free);
  out.setCached(counts.cached);
  out.setPinned(counts.pinned);
}

// `names` has actors' ids by the incarnation of their pools.
void write_peers(auto out, const BlockTransport& transport, const std::map<uint64_t, std::string>& names) {
  const auto links = transport.links();
  fill(out.initPeers(links.size()), links, [&](msg::Worker::Peer::Builder entry, const PeerLink& link) {
    if (const auto name = names.find(link.incarnation); name != names.end()) entry.setActor(name->second);
    entry.setTransport(link.transport);
    entry.setPulledBytes(link.pulled_bytes);
  });
}

}  // namespace troupe::wire
