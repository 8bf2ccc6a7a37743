#include "tools/cli/client/http_pool.hpp"

#include <curl/curl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <span>

#include "base/units.hpp"

namespace troupe::cli {
namespace {

using std::chrono::milliseconds;

constexpr size_t max_refusal_bytes = 64 * KiB;
constexpr long connect_timeout_ms = 10'000;
constexpr int64_t spare_files = 32;

// epoll_wait counts whole milliseconds, which would make every arrival late.
int wait_for_events(int epoll, std::span<epoll_event> events, Duration longest) {
  if (longest > Duration::zero() && longest < milliseconds(1)) {
    pollfd ready{epoll, POLLIN};
    const timespec time{0, std::chrono::nanoseconds(longest).count()};
    ppoll(&ready, 1, &time, nullptr);
  }
  const auto whole = std::clamp<int64_t>(std::chrono::floor<milliseconds>(longest).count(), 0, 1000);
  return std::max(0, epoll_wait(epoll, events.data(), static_cast<int>(events.size()), static_cast<int>(whole)));
}

}  // namespace

int64_t allow_connections() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return std::max<int64_t>(1, static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX)) - spare_files);
}

struct HttpPool::Transfer {
  Exchange exchange;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
  std::array<char, CURL_ERROR_SIZE> reason{};
  std::string refusal;

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  std::optional<Failure> failure(CURLcode code) const {
    if (status() > 200) return refusal_in(concat("HTTP ", status()), refusal);
    if (code == CURLE_OK || code == CURLE_WRITE_ERROR) return std::nullopt;
    const char* kind = code == CURLE_OPERATION_TIMEDOUT ? "timeout" : status() == 200 ? "cut short" : no_connection;
    return Failure{kind, reason.front() != '\0' ? reason.data() : curl_easy_strerror(code)};
  }
};

struct CurlCallbacks {
  static size_t receive(const char* bytes, size_t /*one*/, size_t count, HttpPool::Transfer* transfer) {
    if (transfer->status() == 200) return transfer->exchange.on_body({bytes, count}) ? count : 0;
    return transfer->refusal.append(bytes, count).size() < max_refusal_bytes ? count : 0;
  }

  static int watch(CURL* /*curl*/, curl_socket_t socket, int wanted, HttpPool* pool, void* /*note*/) {
    epoll_event event{((wanted & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) | ((wanted & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U)};
    event.data.fd = socket;
    if (wanted == CURL_POLL_REMOVE) {
      epoll_ctl(pool->epoll_, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(pool->epoll_, EPOLL_CTL_MOD, socket, &event) != 0) {
      epoll_ctl(pool->epoll_, EPOLL_CTL_ADD, socket, &event);
    }
    return 0;
  }

  static int set_timer(CURLM* /*multi*/, long delay_ms, HttpPool* pool) {
    pool->curl_deadline_ = delay_ms < 0 ? Time::max() : Clock::now() + milliseconds(delay_ms);
    return 0;
  }
};

HttpPool::HttpPool(Server server)
    : server_(std::move(server)), epoll_(epoll_create1(EPOLL_CLOEXEC)), multi_(curl_multi_init()) {
  TROUPE_ASSERT(epoll_ >= 0 && multi_ != nullptr);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, CurlCallbacks::watch);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
  curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, CurlCallbacks::set_timer);
  curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
  server_.headers.emplace_back("Content-Type: application/json");
  // Otherwise a large body waits for the server's leave.
  server_.headers.emplace_back("Expect:");
}

HttpPool::~HttpPool() {
  for (const auto& [curl, transfer] : transfers_) curl_multi_remove_handle(multi_, curl);
  transfers_.clear();
  curl_multi_cleanup(multi_);
  close(epoll_);
}

void HttpPool::start(Exchange exchange) {
  auto transfer = std::make_unique<Transfer>(std::move(exchange));
  CURL* curl = transfer->curl.get();
  TROUPE_ASSERT(curl != nullptr);
  // The user's come first, and replace the others of their name.
  std::set<std::string> names;
  for (const auto* lines : {&server_.headers, &transfer->exchange.headers}) {
    for (const std::string& line : *lines) {
      std::string name = line.substr(0, line.find(':'));
      for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      if (!names.insert(std::move(name)).second) continue;
      transfer->headers.reset(curl_slist_append(transfer->headers.release(), line.c_str()));
    }
  }
  curl_easy_setopt(curl, CURLOPT_URL, (server_.url + transfer->exchange.path).c_str());
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers.get());
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::chrono::ceil<milliseconds>(server_.timeout).count());
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, connect_timeout_ms);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->reason.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, CurlCallbacks::receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer.get());
  if (const auto& body = transfer->exchange.body) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body->c_str());
  transfers_.emplace(curl, std::move(transfer));
  curl_multi_add_handle(multi_, curl);
}

void HttpPool::advance(Time deadline) {
  std::array<epoll_event, 256> events;
  const int count = wait_for_events(epoll_, events, std::min(deadline, curl_deadline_) - Clock::now());
  int running = 0;
  for (const epoll_event& event : std::span(events).first(count)) {
    // Reading tells more about a broken connection than CURL_CSELECT_ERR does.
    const int ready = ((event.events & ~EPOLLOUT) != 0 ? CURL_CSELECT_IN : 0) |
                      ((event.events & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
    curl_multi_socket_action(multi_, event.data.fd, ready, &running);
  }
  if (curl_deadline_ <= Clock::now()) {
    // The timer fires once. If this call ends the last exchange, curl does not cancel it.
    curl_deadline_ = Time::max();
    curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &running);
  }
  collect_ended();
}

void HttpPool::collect_ended() {
  int left = 0;
  while (const CURLMsg* message = curl_multi_info_read(multi_, &left)) {
    const std::unique_ptr<Transfer> transfer = std::move(transfers_.extract(message->easy_handle).mapped());
    const std::optional<Failure> failure = transfer->failure(message->data.result);
    curl_multi_remove_handle(multi_, transfer->curl.get());
    transfer->exchange.on_end(failure);
  }
}

}  // namespace troupe::cli
