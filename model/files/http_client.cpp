#include "model/files/http_client.hpp"

#include <curl/curl.h>

#include <array>
#include <cstdlib>

namespace troupe {
namespace {

struct Transfer {
  CURL* curl;
  const HttpFetch* fetch;
  uint64_t received = 0;
  Status sunk;
};

int reply_status(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

size_t on_body(char* bytes, size_t /*one*/, size_t count, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const int status = reply_status(transfer.curl);
  if (status == 200 || status == 206) {
    const uint64_t start = status == 206 ? transfer.fetch->first_byte : 0;
    transfer.sunk = transfer.fetch->sink(start + transfer.received, {bytes, count});
    if (!transfer.sunk) return 0;
  } else if (transfer.received > CURL_MAX_WRITE_SIZE) {
    return 0;  // nobody reads this page, and it might never end
  }
  transfer.received += count;
  return count;
}

bool is_lasting(CURLcode code) {
  return code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT || code == CURLE_PEER_FAILED_VERIFICATION ||
         code == CURLE_SSL_CACERT_BADFILE;
}

}  // namespace

HttpClient::HttpClient(std::chrono::seconds stall_timeout)
    : curl_(curl_easy_init(), curl_easy_cleanup), stall_timeout_(stall_timeout) {
  TROUPE_ASSERT(curl_ != nullptr);
}

Result<int> HttpClient::send(const HttpFetch& fetch) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);  // keeps the connections
  Transfer transfer{curl, &fetch};
  std::array<char, CURL_ERROR_SIZE> reason{};
  // Sizes and ranges must be those of the file itself.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!fetch.bearer_token.empty()) {
    curl_slist_append(headers.get(), concat("Authorization: Bearer ", fetch.bearer_token).c_str());
  }
  curl_easy_setopt(curl, CURLOPT_URL, fetch.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "troupe");
  curl_easy_setopt(curl, CURLOPT_NOBODY, fetch.sink ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(stall_timeout_.count()));
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (fetch.first_byte > 0) curl_easy_setopt(curl, CURLOPT_RANGE, concat(fetch.first_byte, "-").c_str());
  if (const char* authorities = std::getenv("SSL_CERT_FILE")) curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);

  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  TROUPE_TRY(transfer.sunk);
  if (code == CURLE_OK || code == CURLE_WRITE_ERROR) return reply_status(curl);
  return Error{is_lasting(code) ? ErrorKind::unavailable : ErrorKind::overloaded,
               reason[0] != '\0' ? reason.data() : curl_easy_strerror(code)};
}

std::optional<std::string> HttpClient::header(const char* name) const {
  curl_header* found = nullptr;
  if (curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK) return std::nullopt;
  return found->value;
}

std::optional<std::string> HttpClient::redirect_url() const {
  const char* url = nullptr;
  curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
  if (url == nullptr) return std::nullopt;
  return url;
}

}  // namespace troupe
