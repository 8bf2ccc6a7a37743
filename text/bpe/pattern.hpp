// A pattern from tokenizer.json. Its regular expressions are written for Oniguruma and run here on PCRE2, so a
// construct that the two read differently is either translated or refused.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "text/prompt_text.hpp"

struct pcre2_real_code_8;

namespace troupe::bpe {

class Pattern {
 public:
  static Result<Pattern> literal(std::string text);
  static Result<Pattern> regex(std::string_view source);

  // `text` is valid UTF-8. Ends at the first error from `visit`.
  Status for_each_match(std::string_view text, const std::function<Status(ByteRange)>& visit) const;

 private:
  Pattern() = default;
  Result<std::optional<ByteRange>> find(std::string_view text, size_t from) const;

  std::string literal_;
  std::shared_ptr<pcre2_real_code_8> regex_;
};

}  // namespace troupe::bpe
