#include "api/conversation_memory.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace troupe {
namespace {

// Bounds the comparisons for one prompt.
constexpr size_t most_turns_in_a_group = 16;

// Empty for a request that belongs to no conversation.
std::string group_of(const GenerationRequest& request) {
  if (!request.affinity_key.empty()) return concat(request.tenant, '\0', "key ", request.affinity_key);
  if (request.chat.messages.empty()) return {};
  return concat(request.tenant, '\0', request.chat.instructions_hash, ' ', request.chat.question_hash);
}

}  // namespace

size_t ConversationMemory::Turn::bytes() const {
  constexpr size_t of_nodes_and_headers = 256;
  return sizeof(Turn) + of_nodes_and_headers + 2 * group.size() + request_id.size() + forked_from.size() +
         tokens.capacity() * sizeof(TokenId);
}

std::optional<Divergence> ConversationMemory::divergence_of(const GenerationRequest& request) const {
  const std::string group = group_of(request);
  const std::scoped_lock lock(mutex_);
  const auto last = last_turn_of(group, request);
  if (!last || last->is_continued() || last->common_tokens == request.prompts.front().size()) return std::nullopt;

  const size_t token = last->common_tokens;
  Divergence divergence{.previous_request = last->turn->request_id,
                        .token = static_cast<int64_t>(token),
                        .lost_tokens = static_cast<int64_t>(last->turn->tokens.size() - token)};
  const auto& messages = request.chat.messages;
  const auto holder = std::ranges::upper_bound(messages, token, {}, &ChatOutline::Message::end);
  if (token >= request.chat.begin && holder != messages.end()) {
    divergence.message = static_cast<int32_t>(holder - messages.begin());
    divergence.role = holder->role;
  }
  return divergence;
}

void ConversationMemory::remember(const GenerationRequest& request, std::span<const TokenId> reply) {
  const std::vector<TokenId>& prompt = request.prompts.front();
  Turn turn{.group = group_of(request),
            .request_id = request.id,
            .question_hash = request.chat.question_hash,
            .prompt_tokens = prompt.size()};
  if (turn.group.empty()) return;
  turn.tokens.reserve(prompt.size() + reply.size());
  turn.tokens.assign(prompt.begin(), prompt.end());
  turn.tokens.insert(turn.tokens.end(), reply.begin(), reply.end());
  if (turn.bytes() > budget_bytes_) return;

  const std::scoped_lock lock(mutex_);
  make_way_for(turn, request);
  bytes_ += turn.bytes();
  auto& group = groups_[turn.group];
  group.emplace_back(turns_.insert(turns_.end(), std::move(turn)));
  if (group.size() > most_turns_in_a_group) forget(group.front());
  while (bytes_ > budget_bytes_) forget(turns_.begin());
}

std::optional<ConversationMemory::Match> ConversationMemory::last_turn_of(const std::string& group,
                                                                          const GenerationRequest& request) const {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return std::nullopt;
  const auto asks_the_same = [&](const Turn& turn) { return turn.question_hash == request.chat.question_hash; };
  const auto likeness = [&](const Match& match) {
    return std::tuple(match.is_continued(), asks_the_same(*match.turn), match.common_tokens);
  };
  const bool has_history = std::ranges::count(request.chat.messages, "assistant", &ChatOutline::Message::role) > 0;

  std::optional<Match> best;
  for (const auto turn : found->second) {
    // A new question with no reply behind it is a side request, or another conversation's start.
    if (!has_history && !asks_the_same(*turn)) continue;
    const auto differing = std::ranges::mismatch(turn->tokens, request.prompts.front()).in1;
    const Match match{turn, static_cast<size_t>(differing - turn->tokens.begin())};
    if (!best || likeness(match) >= likeness(*best)) best = match;
  }
  return best;
}

// A turn that is forked from stays for one turn more, in case the fork was only a side request.
void ConversationMemory::make_way_for(Turn& next, const GenerationRequest& request) {
  const auto last = last_turn_of(next.group, request);
  if (!last) return;
  // With no key, a repeat may be another client's conversation.
  const bool is_repeat = !request.affinity_key.empty() && next.tokens == last->turn->tokens;
  if (next.prompt_tokens > last->turn->prompt_tokens) {
    const auto& group = groups_.at(next.group);
    const auto before = std::ranges::find(group, last->turn->forked_from, &Turn::request_id);
    if (before != group.end()) forget(*before);
    if (!last->is_continued()) next.forked_from = last->turn->request_id;
  }
  if (last->is_continued() || is_repeat) forget(last->turn);
}

void ConversationMemory::forget(Turns::const_iterator turn) {
  const auto group = groups_.find(turn->group);
  std::erase(group->second, turn);
  if (group->second.empty()) groups_.erase(group);
  bytes_ -= turn->bytes();
  turns_.erase(turn);
}

}  // namespace troupe
