// Reads from a pool as a UCX active message and its reply, for links that cannot reach memory directly, such as TCP.
//
// ucp_get has its own form of this, but that aborts the owner when a puller goes before the reply is sent, and reads
// whatever address it is given. Here the owner checks the incarnation and the range.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/units.hpp"

namespace troupe::ucx {

// Fits in one TCP segment of UCX's, so that a reply need not be put together from parts.
inline constexpr uint64_t largest_message_read = 248 * KiB;

constexpr bool fits(uint64_t offset, uint64_t bytes, uint64_t pool_bytes) {
  return offset <= pool_bytes && bytes <= pool_bytes - offset;
}

// Heads both the request and the reply.
struct ReadHeader {
  uint64_t ticket = 0;
  uint64_t incarnation = 0;  // in a reply, the owner's
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

class MessageReads {
 public:
  ucs_status_t start(ucp_worker_h worker);

  // Returns a ticket.
  uint64_t ask(ucp_ep_h owner, uint64_t incarnation, uint64_t offset, std::span<std::byte> target);
  // UCS_ERR_REJECTED if the owner has no such bytes.
  ucs_status_t status(uint64_t ticket) const { return reads_.at(ticket).status; }
  // Nothing is written to the target after this.
  void release(uint64_t ticket) { reads_.erase(ticket); }

  // Answers the requests that have come. Call it after each progress, before any endpoint is closed.
  void serve(uint64_t incarnation, std::span<const std::byte> pool);

 private:
  struct Read {
    uint64_t incarnation = 0;
    std::span<std::byte> target;
    ucs_status_t status = UCS_INPROGRESS;
  };
  struct Request {
    ucp_ep_h puller = nullptr;
    ReadHeader header;
  };

  static ucs_status_t on_message(void* self, const void* header_bytes, size_t header_size, void* data, size_t size,
                                 const ucp_am_recv_param_t* params);
  void take_reply(const ReadHeader& header, const void* data, size_t size);

  std::unordered_map<uint64_t, Read> reads_;
  uint64_t next_ticket_ = 0;
  std::vector<Request> requests_;
};

}  // namespace troupe::ucx
