#include "tools/cli/admin/admin_client.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "api/admin_api.hpp"
#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/layout.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;
using Curl = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;

constexpr const char* token_variable = "TROUPE_ADMIN_TOKEN";
constexpr size_t max_answer_bytes = 256 * MiB;
constexpr long connect_timeout_ms = 5000;

Result<std::string> first_word(std::istream&& text, const std::string& source) {
  if (!text) return bad_input("cannot read ", source, ": ", std::generic_category().message(errno));
  std::string word;
  if (text >> word) return word;
  return bad_input(source, " is empty");
}

Result<Address> find_address(const ClusterConfig& config) {
  Address address = config.admin;
  if (address.port == 0) {
    const fs::path file = config.state_dir / "admin_address";
    const auto written = first_word(std::ifstream(file), file.string());
    const auto bound = written ? parse_address(*written) : Result<Address>(written.error());
    if (!bound) return unavailable("no cluster is running (", bound.error().message, "); start one with `troupe up`");
    address = *bound;
  }
  if (is_wildcard(address)) address.host = address.host == "0.0.0.0" ? "127.0.0.1" : "::1";
  return address;
}

Curl prepare(const Address& address, const std::string& path, Duration timeout) {
  Curl curl(curl_easy_init(), curl_easy_cleanup);
  TROUPE_ASSERT(curl);
  // To libcurl, zero is no limit.
  const long timeout_ms = std::max(1L, std::chrono::ceil<std::chrono::milliseconds>(timeout).count());
  curl_easy_setopt(curl.get(), CURLOPT_URL, concat("http://", to_string(address), path).c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, timeout_ms);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT_MS, connect_timeout_ms);
  return curl;
}

size_t append_answer(const char* bytes, size_t /*one*/, size_t count, std::string* answer) {
  if (answer->size() + count > max_answer_bytes) return 0;
  answer->append(bytes, count);
  return count;
}

int ask_to_give_up(const std::function<bool()>* ask, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return *ask && (*ask)() ? 1 : 0;
}

Error not_a_cluster(const Address& address) {
  return unavailable("what answers at ", to_string(address), " is not Troupe's admin API; check `admin` in the file");
}

Error explain_failure(CURLcode code, const Address& address, Duration timeout) {
  const std::string where = to_string(address);
  switch (code) {
    case CURLE_COULDNT_CONNECT:
      return unavailable("no cluster is running at ", where, "; start one with `troupe up`");
    case CURLE_OPERATION_TIMEDOUT:
      return unavailable("the controller at ", where, " did not answer within ", to_seconds(timeout), "s");
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_PARTIAL_FILE:
      return unavailable("the controller at ", where, " hung up before it answered").coded(connection_lost);
    default:
      return unavailable("cannot reach the controller at ", where, ": ", curl_easy_strerror(code));
  }
}

Result<Json> read_answer(long status, const std::string& text, const Address& address) {
  auto answer = parse_json(text);
  if (!answer) return not_a_cluster(address);
  if (status == 200) return answer;
  const Json& error = member(*answer, "error");
  const auto* const code = std::ranges::find(admin_error_codes, text_in(error, "code"));
  const std::string message = for_terminal(text_in(error, "message"));
  if (code != admin_error_codes.end()) return Error{static_cast<ErrorKind>(code - admin_error_codes.begin()), message};
  // The HTTP server's own refusals have no code.
  if (status < 429 || message.empty()) return not_a_cluster(address);
  return unavailable("the controller dropped the request: ", message).coded(connection_lost);
}

}  // namespace

Result<AdminClient> AdminClient::open(const ClusterConfig& config, Duration timeout) {
  AdminClient client;
  client.address_ = TROUPE_TRY(find_address(config));
  client.timeout_ = timeout;
  // A missing token is reported once the cluster has asked for one: more often, there is no cluster.
  if (const char* token = std::getenv(token_variable); token && *token != '\0') {
    client.token_source_ = token_variable;
    client.token_ = first_word(std::istringstream(token), token_variable);
  } else {
    client.token_source_ = (config.state_dir / "admin_token").string();
    client.token_ = first_word(std::ifstream(client.token_source_), client.token_source_);
  }
  return client;
}

Result<Json> AdminClient::get(const std::string& path) const {
  return call(path, nullptr);
}

Result<Json> AdminClient::post(const std::string& path, const Json& body) const {
  const std::string text = json_text(body);
  return call(path, &text);
}

bool AdminClient::port_is_open() const {
  const Curl curl = prepare(address_, "/", timeout_);
  curl_easy_setopt(curl.get(), CURLOPT_CONNECT_ONLY, 1L);
  return curl_easy_perform(curl.get()) != CURLE_COULDNT_CONNECT;
}

Result<std::string> AdminClient::dashboard_url() const {
  if (!token_) return token_refused();
  return concat("http://", to_string(address_), "/#token=", url_part(*token_));
}

Result<Json> AdminClient::call(const std::string& path, const std::string* body) const {
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const Curl curl = prepare(address_, path, timeout_);
  if (token_) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl.get(), CURLOPT_XOAUTH2_BEARER, token_->c_str());
  }
  if (body) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, body->c_str());
  }
  std::string answer;
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append_answer);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &answer);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFOFUNCTION, ask_to_give_up);
  curl_easy_setopt(curl.get(), CURLOPT_XFERINFODATA, &should_give_up);
  curl_easy_setopt(curl.get(), CURLOPT_NOPROGRESS, 0L);

  if (const CURLcode code = curl_easy_perform(curl.get()); code != CURLE_OK) {
    Error error = explain_failure(code, address_, timeout_);
    if (body && (code == CURLE_OPERATION_TIMEDOUT || error.code == connection_lost)) {
      error.message += "; the change may still go ahead, so check `troupe status`";
    }
    return error;
  }
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status == 401) return token_refused();
  return read_answer(status, answer, address_);
}

Error AdminClient::token_refused() const {
  if (!token_) {
    return bad_input("no admin token (", token_.error().message,
                     "); run this as the cluster's user on its first node, ", "or set ", token_variable);
  }
  return bad_input("the cluster at ", to_string(address_), " refused the admin token in ", token_source_,
                   "; is it another cluster's?");
}

std::string url_part(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  return escaped.get();
}

}  // namespace troupe::cli
