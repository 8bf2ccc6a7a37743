#pragma once

#include <caf/io/basp_broker.hpp>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "transport/caf/link.hpp"
#include "transport/caf/listener.hpp"
#include "transport/caf/tls.hpp"
#include "transport/network.hpp"

namespace troupe {

// CAF's BASP broker on Troupe's own connections. A peer has at most one established link, and when that ends all
// its actors go down, so no message is ever lost unnoticed. Used only on the event loop's thread.
//
// Deadlines count ticks, not time: a process that was itself stopped does not blame its peers for the silence.
class Broker : public caf::io::basp_broker {
 public:
  using DialId = uint64_t;

  explicit Broker(caf::actor_config& config) : basp_broker(config) {}

  void use_tls(TlsContext tls) { tls_ = std::move(tls); }
  void listen(Socket socket, const caf::actor& published);

  // The deadline runs from begin_dial, so that it covers a name lookup that hangs.
  void begin_dial(DialId id, Address address, Dialer::Done on_done);
  void continue_dial(DialId id, Result<Socket> socket);

 private:
  using Handle = caf::io::connection_handle;

  struct Dial {
    Address address;
    Dialer::Done done;
    int ticks = 0;
  };

  struct Connection {
    std::shared_ptr<Link> link;
    Address peer;
    std::optional<DialId> dial;
  };

  caf::behavior make_behavior() override;
  void on_exit() override;
  caf::strong_actor_ptr make_proxy(caf::node_id node, caf::actor_id id) override;
  void finalize_handshake(const caf::node_id& node, caf::actor_id id, std::set<std::string>& interface) override;
  buffer_type& get_buffer(Handle handle) override;
  void flush(Handle handle) override;
  // CAF would spawn an actor for each peer, for remote spawning, and never forget it.
  void learned_new_node_directly(const caf::node_id& /*node*/, bool /*was_indirect*/) override {}
  void learned_new_node_indirectly(const caf::node_id& /*node*/) override {}

  caf::io::network::default_multiplexer& loop();
  void accept(Socket socket, uint16_t port, const caf::actor& published);
  void make_room_for_handshake();
  Result<Handle> add_link(Socket socket, const Address& peer, std::optional<DialId> dial);
  Status receive(Handle handle, Link::Header& header, std::vector<char>& payload);
  Status drop_previous_link(const std::vector<char>& client_handshake);
  void drop(Handle handle, const Error& reason);
  void retire(std::shared_ptr<caf::io::network::event_handler> handler);
  void finish_dial(DialId id, Result<caf::actor> result);
  void tick();
  void schedule_tick();
  void warn(const std::string& line);

  std::optional<TlsContext> tls_;
  std::vector<std::shared_ptr<Listener>> listeners_;
  std::map<Handle, Connection> connections_;  // oldest first
  std::map<DialId, Dial> dials_;
  int64_t last_handle_ = 0;
  Handle receiving_;
  Time next_tick_;
  Time quiet_until_;
  uint64_t unlogged_warnings_ = 0;
};

}  // namespace troupe
