// The last turns of recent conversations, as tokens, to tell where a prompt stopped following its conversation.
// It never holds more than its budget: the oldest turns are forgotten. Every method is thread-safe.
//
// Turns are grouped by tenant and affinity key, or with no key by tenant and opening messages. A group may hold several
// conversations, so a prompt is compared with the turn that it is most like.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/generation.hpp"
#include "base/units.hpp"

namespace troupe {

// As Trace.Divergence in schema/inspection.capnp.
struct Divergence {
  std::string previous_request;
  int64_t token = 0;
  int32_t message = -1;
  std::string role;
  int64_t lost_tokens = 0;
};

class ConversationMemory {
 public:
  explicit ConversationMemory(size_t budget_bytes = 32 * MiB) : budget_bytes_(budget_bytes) {}

  // Of the request's first prompt. Nothing if it has no last turn, or no token differs, as on a retry.
  std::optional<Divergence> divergence_of(const GenerationRequest& request) const;
  // `reply` is what the client was shown of the first choice.
  void remember(const GenerationRequest& request, std::span<const TokenId> reply);

 private:
  struct Turn {
    std::string group;
    std::string request_id;
    std::string forked_from;  // the request of the turn that this one went on from, without continuing it
    size_t question_hash = 0;
    size_t prompt_tokens = 0;
    std::vector<TokenId> tokens;  // prompt and reply

    size_t bytes() const;
  };
  using Turns = std::list<Turn>;

  struct Match {
    Turns::const_iterator turn;
    size_t common_tokens = 0;

    bool is_continued() const { return common_tokens == turn->tokens.size(); }
  };

  std::optional<Match> last_turn_of(const std::string& group, const GenerationRequest& request) const;
  void make_way_for(Turn& next, const GenerationRequest& request);
  void forget(Turns::const_iterator turn);

  size_t budget_bytes_;
  mutable std::mutex mutex_;
  Turns turns_;  // oldest first, here and in each group
  std::unordered_map<std::string, std::vector<Turns::const_iterator>> groups_;
  size_t bytes_ = 0;
};

}  // namespace troupe
