// The changes made to text before it is split. Each takes near-linear time and keeps track of the request's bytes.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "text/bpe/pattern.hpp"
#include "text/prompt_text.hpp"

namespace troupe::bpe {

struct Normalizer {
  struct UnicodeForm {
    bool compose = false;
    bool compatibility = false;
  };
  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    Pattern pattern;
    std::string replacement;
  };
  using Step = std::variant<UnicodeForm, Prepend, Replace>;

  Result<PromptText> normalize(PromptText prompt) const;

  std::vector<Step> steps;
};

}  // namespace troupe::bpe
