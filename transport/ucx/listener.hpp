// Accepts the peers that pull from this pool, and lets go of each when it leaves.
//
// Peers connect by socket address, not by worker address. Then a socket tells each side at once of the other's death,
// over shared memory too. By worker address, UCX 1.13 aborts the owner when a peer goes in mid-connection.
#pragma once

#include <sys/socket.h>
#include <ucp/api/ucp.h>

#include <map>

namespace troupe::ucx {

class Listener {
 public:
  explicit Listener(ucp_worker_h worker) : worker_(worker) {}
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  // Fills in the port.
  ucs_status_t listen(sockaddr_storage& address);
  // Returns whether any had.
  bool drop_peers_that_left();

 private:
  void accept(ucp_conn_request_h request);

  ucp_worker_h worker_;
  ucp_listener_h listener_ = nullptr;
  std::map<ucp_ep_h, bool> has_left_;
};

}  // namespace troupe::ucx
