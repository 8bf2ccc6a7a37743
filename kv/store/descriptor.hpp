#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

namespace troupe {

// The disk tier acts on the kind of failure, so it keeps the system's code and not only a message.
inline std::error_code last_system_error() {
  return {errno, std::generic_category()};
}

// An open file, or the reason why it is not. A file that it makes is private to the user.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const std::filesystem::path& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC, 0600)),
        error_(number_ < 0 ? last_system_error() : std::error_code()) {}
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(error_, other.error_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  std::error_code error() const { return error_; }

 private:
  int number_ = -1;
  std::error_code error_;
};

}  // namespace troupe
