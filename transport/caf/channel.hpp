#pragma once

#include <memory>
#include <span>

#include "base/error.hpp"

namespace troupe {

// A stream of bytes over a socket that it does not own. No call blocks.
class Channel {
 public:
  enum class Opening : uint8_t { needs_input, needs_output, done };

  virtual ~Channel() = default;

  // Called until it is done, before any read or write.
  virtual Result<Opening> open() = 0;

  // Both return the number of bytes moved, which is 0 if the socket is not ready.
  // After a write of 0, the next one must offer the same bytes.
  virtual Result<size_t> read(std::span<char> bytes) = 0;
  virtual Result<size_t> write(std::span<const char> bytes) = 0;

  // Whether input has left the socket, so that polling will not report it, and is still to be read.
  virtual bool holds_input() const = 0;
};

std::unique_ptr<Channel> make_plain_channel(int fd);

// The end of a connection, as opposed to a fault in it.
Error hang_up();
bool is_hang_up(const Error& error);
// The error for an errno value from a connected socket.
Error socket_error(int number);

}  // namespace troupe
