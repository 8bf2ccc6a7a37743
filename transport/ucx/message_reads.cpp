#include "transport/ucx/message_reads.hpp"

#include <cstring>
#include <memory>
#include <tuple>
#include <utility>

namespace troupe::ucx {
namespace {

// A request is the message that wants a reply.
constexpr unsigned message_id = 0;

// A failure that comes later reaches the endpoint's error handler.
ucs_status_t send(ucp_ep_h endpoint, const ReadHeader& header, std::span<const std::byte> data, uint32_t flags) {
  // UCX reads the header until the send completes.
  auto kept = std::make_unique<ReadHeader>(header);
  const auto on_sent = [](void* request, ucs_status_t, void* sent_header) {
    delete static_cast<ReadHeader*>(sent_header);
    ucp_request_free(request);
  };
  const ucp_request_param_t params{
      .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
      .flags = flags | UCP_AM_SEND_FLAG_EAGER,
      .cb = {.send = on_sent},
      .user_data = kept.get()};
  void* request = ucp_am_send_nbx(endpoint, message_id, kept.get(), sizeof header, data.data(), data.size(), &params);
  if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
  std::ignore = kept.release();
  return UCS_OK;
}

}  // namespace

ucs_status_t MessageReads::start(ucp_worker_h worker) {
  const ucp_am_handler_param_t params{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = message_id,
      .cb = on_message,
      .arg = this};
  return ucp_worker_set_am_recv_handler(worker, &params);
}

uint64_t MessageReads::ask(ucp_ep_h owner, uint64_t incarnation, uint64_t offset, std::span<std::byte> target) {
  const uint64_t ticket = next_ticket_++;
  const ucs_status_t sent = send(owner, {ticket, incarnation, offset, target.size()}, {}, UCP_AM_SEND_FLAG_REPLY);
  reads_[ticket] = {incarnation, target, sent == UCS_OK ? UCS_INPROGRESS : sent};
  return ticket;
}

void MessageReads::serve(uint64_t incarnation, std::span<const std::byte> pool) {
  for (auto [puller, header] : std::exchange(requests_, {})) {
    const bool held = std::exchange(header.incarnation, incarnation) == incarnation &&
                      header.bytes <= largest_message_read && fits(header.offset, header.bytes, pool.size());
    send(puller, header, held ? pool.subspan(header.offset, header.bytes) : pool.first(0), 0);
  }
}

ucs_status_t MessageReads::on_message(void* self, const void* header_bytes, size_t header_size, void* data, size_t size,
                                      const ucp_am_recv_param_t* params) {
  ReadHeader header;
  if (header_size != sizeof header || (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) return UCS_OK;
  std::memcpy(&header, header_bytes, sizeof header);
  auto& reads = *static_cast<MessageReads*>(self);
  if ((params->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0) {
    reads.requests_.push_back({params->reply_ep, header});
  } else {
    reads.take_reply(header, data, size);
  }
  return UCS_OK;
}

void MessageReads::take_reply(const ReadHeader& header, const void* data, size_t size) {
  const auto found = reads_.find(header.ticket);
  if (found == reads_.end()) return;
  Read& read = found->second;
  read.status = header.incarnation == read.incarnation && size == read.target.size() ? UCS_OK : UCS_ERR_REJECTED;
  if (read.status == UCS_OK && size > 0) std::memcpy(read.target.data(), data, size);
}

}  // namespace troupe::ucx
