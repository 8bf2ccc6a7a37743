#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>

namespace troupe::test {

// Only a test that is failing waits this long.
inline constexpr auto patience = std::chrono::seconds(60);

struct Response {
  int status = 0;
  std::map<std::string, std::string> headers;  // names are lower case
  std::string body;
};

// A blocking loopback client that shares no code with the server. It throws when bytes that it needs do not come.
class HttpClient {
 public:
  explicit HttpClient(uint16_t port);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  void write(std::string_view bytes) const;
  // Each of the `headers` ends in CRLF.
  void request(std::string_view method, std::string_view path, std::string_view body = {},
               std::string_view headers = {}) const;

  Response read_head();
  // Empty at the end of the body.
  std::string read_chunk();
  Response read_response();
  std::string read_until_closed();
  void hang_up();

 private:
  bool receive();
  std::string read_bytes(size_t count);
  std::string read_line();

  int fd_;
  std::string input_;
};

// Hands values from the server's threads to the test's.
template <class T>
class Mailbox {
 public:
  void put(T value) {
    const std::lock_guard lock(mutex_);
    values_.push_back(std::move(value));
    filled_.notify_all();
  }

  T take() {
    std::unique_lock lock(mutex_);
    if (!filled_.wait_for(lock, patience, [this] { return !values_.empty(); })) throw std::runtime_error("no mail");
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

  bool empty() {
    const std::lock_guard lock(mutex_);
    return values_.empty();
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<T> values_;
};

}  // namespace troupe::test
