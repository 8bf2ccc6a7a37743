#include "text/jinja/run.hpp"

#include <algorithm>

#include "text/jinja/unicode.hpp"

namespace troupe::jinja {

void fail_with(std::initializer_list<std::string_view> parts) {
  // A message may quote the request, and is shown on one line.
  constexpr size_t max_part_bytes = 500;
  std::string message;
  for (const std::string_view part : parts) {
    size_t end = std::min(part.size(), max_part_bytes);
    while (end > 0 && end < part.size() && continues_char(part[end])) --end;
    message += part.substr(0, end);
  }
  std::ranges::replace_if(message, [](unsigned char byte) { return byte < ' '; }, ' ');
  throw Failure{std::move(message), Run::line()};
}

void Run::admit_input(size_t bytes) {
  constexpr size_t most_steps = 400'000'000;
  constexpr size_t most_bytes = size_t{3} << 30;
  active->max_steps_ = std::min(most_steps, active->max_steps_ + 500 + bytes / 2);
  active->max_bytes_ = std::min(most_bytes, active->max_bytes_ + 2048 + 16 * bytes);
}

void Run::produce(size_t count, size_t bytes_each) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, bytes_each, &bytes) || bytes > active->max_bytes_ - active->bytes_) {
    fail("the template made more than ", std::to_string(active->max_bytes_ >> 20), " MiB of text and values");
  }
  active->bytes_ += bytes;
}

void Run::fail_on_steps() {
  fail("the template took more than ", std::to_string(active->max_steps_), " steps");
}

void Run::fail_on_depth() {
  fail("calls or values are nested more than ", std::to_string(max_depth), " deep");
}

}  // namespace troupe::jinja
