#pragma once

// Calls to the admin API. The token goes to the cluster's own address only, never to a proxy or after a redirect, and
// every error is one line that is safe to print.

#include <filesystem>
#include <functional>
#include <string>

#include "api/json_text.hpp"
#include "cluster/config.hpp"

namespace troupe::cli {

// The code of the error when the controller hangs up before it has answered.
inline constexpr const char* connection_lost = "connection_lost";

class AdminClient {
 public:
  // Reads the token and the bound address, which may differ after the cluster restarts.
  static Result<AdminClient> open(const ClusterConfig& config, Duration timeout);

  Result<Json> get(const std::string& path) const;
  Result<Json> post(const std::string& path, const Json& body) const;
  const Address& address() const { return address_; }
  bool port_is_open() const;
  // The token is in the fragment, which a browser does not send.
  Result<std::string> dashboard_url() const;

  // Asked about once a second during a call, which fails if it says yes.
  std::function<bool()> should_give_up;

 private:
  Result<Json> call(const std::string& path, const std::string* body) const;
  Error token_refused() const;

  Address address_;
  Duration timeout_{};
  Result<std::string> token_ = std::string();
  std::string token_source_;
};

// `text` as one part of a URL's path.
std::string url_part(const std::string& text);

}  // namespace troupe::cli
