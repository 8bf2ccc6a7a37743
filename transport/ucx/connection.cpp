#include "transport/ucx/connection.hpp"

#include <array>
#include <cstdio>
#include <utility>

namespace troupe::ucx {
namespace {

// UCX 1.13 tells this only in print: "lane[1]:  2:rc_mlx5/mlx5_0:1.0 ..." for each lane, and "get[1]: ..." for the
// one that reads memory. Where none does, gets are messages on the first lane.
std::string transport_name(ucp_ep_h endpoint) {
  std::array<char, 8192> buffer{};
  if (FILE* stream = fmemopen(buffer.data(), buffer.size() - 1, "w")) {
    ucp_ep_print_info(endpoint, stream);
    static_cast<void>(std::fclose(stream));
  }
  std::string_view info = buffer.data();
  const auto skip_past = [&](std::string_view text) {
    const size_t at = info.find(text);
    if (at != std::string_view::npos) info.remove_prefix(at + text.size());
    return at != std::string_view::npos;
  };
  const char lane = skip_past("get[") ? info[0] : '0';
  info = buffer.data();
  if (!skip_past(concat("lane[", lane, "]:")) || !skip_past(":")) return "unknown";
  return std::string(info.substr(0, info.find('/')));
}

}  // namespace

Connection::Connection(ucp_worker_h worker, const PoolDescription& source) : source_(source) {
  const auto on_error = [](void* self, ucp_ep_h, ucs_status_t status) { static_cast<Connection*>(self)->note(status); };
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(source.worker_address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {on_error, this}};
  ucp_ep_h endpoint = nullptr;
  if (const auto status = ucp_ep_create(worker, &params, &endpoint); status != UCS_OK) {
    failure_ = unavailable("cannot connect to the peer: ", ucs_status_string(status));
    return;
  }
  endpoint_ = endpoint;
  const ucp_request_param_t greeting{};
  track(ucp_tag_send_sync_nbx(endpoint_, nullptr, 0, source.incarnation, &greeting));
}

Connection::~Connection() {
  TROUPE_ASSERT(closed() && requests_.empty());
  if (key_ != nullptr) ucp_rkey_destroy(key_);
}

bool Connection::poll() {
  const size_t before = requests_.size();
  while (!requests_.empty()) {
    const ucs_status_t status = ucp_request_check_status(requests_.front());
    if (status == UCS_INPROGRESS) break;
    note(status);
    ucp_request_free(requests_.front());
    requests_.pop_front();
  }
  const bool completed = requests_.size() < before;
  if (key_ == nullptr && requests_.empty() && !closed() && !failure_) {  // the greeting was answered
    ucp_rkey_h key = nullptr;
    note(ucp_ep_rkey_unpack(endpoint_, source_.remote_key.data(), &key));
    if (!failure_) key_ = key;
    transport_ = transport_name(endpoint_);
  }
  if (!failure_ || closed()) return completed;
  close();
  return true;
}

void Connection::get(uint64_t source_offset, std::span<std::byte> target) {
  const ucp_request_param_t params{};
  track(ucp_get_nbx(endpoint_, target.data(), target.size(), source_.base + source_offset, key_, &params));
}

void Connection::close() {
  if (closed()) return;
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  track(ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &params));
}

void Connection::track(ucs_status_ptr_t request) {
  if (UCS_PTR_IS_PTR(request)) {
    requests_.push_back(request);
  } else {
    note(UCS_PTR_STATUS(request));
  }
}

void Connection::note(ucs_status_t status) {
  if (status != UCS_OK && !failure_ && !closed()) failure_ = unavailable("lost the peer: ", ucs_status_string(status));
}

}  // namespace troupe::ucx
