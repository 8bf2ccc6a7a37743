// A worker's side of constrained decoding. Whatever may be slow (compiling a grammar, replaying a moved sequence, a
// mask that is not cached) runs on threads of its own, and only the sequence that needs it waits.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "engine/constraint.hpp"
#include "text/tokenizer_source.hpp"

namespace troupe {

class Grammars {
 public:
  // Called from another thread when a constraint that had no mask has one, or has failed for good.
  using Wake = std::function<void(const Status&)>;

  // `tokenizer` is known to parse.
  Grammars(TokenizerSource tokenizer, int32_t vocab_size, std::vector<TokenId> end_tokens);

  // Returns at once. The constraint is for one thread, and may be asked for masks only while this object lives.
  std::shared_ptr<Constraint> constrain(std::string grammar, std::span<const TokenId> generated, Wake wake);

 private:
  struct Shared;
  class Follower;

  std::shared_ptr<Shared> shared_;
};

}  // namespace troupe
