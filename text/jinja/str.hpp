#pragma once

// Strings whose bytes each remember whether they came from the request. A Str is a view of a buffer that only ever
// grows at its end and never moves, so slicing is free and repeated appending is linear.

#include <cstddef>
#include <string_view>

#include "text/prompt_text.hpp"

namespace troupe::jinja {

class Str {
 public:
  Str() = default;
  explicit Str(std::string_view bytes, bool from_request = false);

  std::string_view view() const { return {data_, size_}; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Str between(size_t begin, size_t end) const;
  Str from(size_t begin) const { return between(begin, size_); }

  // Counted in characters rather than bytes.
  size_t length() const { return index_at(size_); }
  size_t index_at(size_t offset) const;
  size_t offset_of(size_t index) const;  // the size, if there are not that many

  bool from_request_at(size_t offset) const;
  bool any_from_request() const;

  // Jinja's Markup, which `+` and the escape filter treat as already escaped.
  bool is_markup() const { return markup_; }
  Str as_markup(bool markup = true) const;

  Str operator+(const Str& tail) const;

 private:
  friend class StrBuilder;
  struct Buffer;

  explicit Str(Buffer* buffer);
  size_t begin() const;
  void append_to(PromptText& target) const;

  Buffer* buffer_ = nullptr;
  const char* data_ = "";
  size_t size_ : 63 = 0;
  bool markup_ : 1 = false;
};

class StrBuilder {
 public:
  void add(const Str& text) { text.append_to(content_); }
  void add(std::string_view bytes, bool from_request = false);
  void add_repeated(const Str& text, size_t count);

  Str finish();
  PromptText finish_prompt() { return std::move(content_); }

 private:
  PromptText content_;
};

}  // namespace troupe::jinja
