// Copies a text from left to right with changes. Whatever is made from the request's bytes is the request's too.
#pragma once

#include <span>
#include <string_view>

#include "text/prompt_text.hpp"

namespace troupe::bpe {

// A PromptText that is owned elsewhere.
struct PromptView {
  PromptView(const PromptText& prompt) : text(prompt.text), from_request(prompt.from_request) {}
  explicit PromptView(std::string_view trusted) : text(trusted) {}

  // The first byte from `at` on that came from the request, or the end of the text.
  size_t next_request_byte(size_t at) const;
  void append_to(PromptText& target, ByteRange part) const;

  std::string_view text;
  std::span<const ByteRange> from_request;
};

class Rewriter {
 public:
  explicit Rewriter(PromptView source) : source_(source) {}

  // Parts come in rising order.
  void replace(ByteRange part, std::string_view replacement);
  PromptText finish() &&;

 private:
  PromptView source_;
  PromptText target_;
  size_t copied_ = 0;
};

}  // namespace troupe::bpe
