#pragma once

// Everything a render makes belongs to its thread's Run and is freed with it, so values are plain pointers, and
// neither cycles nor deep nesting matter to their clean-up. All work and all memory are charged to the Run's limits.

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe::jinja {

// Thrown inside this folder only: Template turns it into an Error.
struct Failure {
  std::string message;
  int line = 0;
};

[[noreturn]] void fail_with(std::initializer_list<std::string_view> parts);

// Fails at the line that is being rendered.
[[noreturn]] void fail(const auto&... parts) {
  fail_with({std::string_view(parts)...});
}

struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  virtual ~Owned() = default;
};

class Run {
 public:
  Run() { active = this; }
  ~Run() { active = nullptr; }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  // Raises the limits for one value of the input, so that large requests render and small ones run away only briefly.
  static void admit_input(size_t bytes);

  static void step(size_t count = 1) {
    active->steps_ += count;
    if (active->steps_ > active->max_steps_) fail_on_steps();
  }
  // For reading bytes at about the speed of memory.
  static void scan(size_t bytes) { step(1 + bytes / 64); }
  static void produce(size_t count, size_t bytes_each = 1);

  static int& line() { return active->line_; }

  template <class T, class... Arguments>
  static T* make(Arguments&&... arguments) {
    produce(sizeof(T));
    auto object = std::make_unique<T>(std::forward<Arguments>(arguments)...);
    T* address = object.get();
    active->objects_.push_back(std::move(object));
    return address;
  }

  // Held by every function that recurses.
  class Nesting {
   public:
    Nesting() {
      step();
      if (++active->depth_ > max_depth) fail_on_depth();
    }
    ~Nesting() { --active->depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
  };

 private:
  static constexpr int max_depth = 1000;

  [[noreturn]] static void fail_on_steps();
  [[noreturn]] static void fail_on_depth();

  static inline thread_local Run* active = nullptr;

  size_t steps_ = 0;
  size_t max_steps_ = 40'000'000;
  size_t bytes_ = 0;
  size_t max_bytes_ = size_t{128} << 20;
  int depth_ = 0;
  int line_ = 0;
  std::vector<std::unique_ptr<Owned>> objects_;
};

}  // namespace troupe::jinja
