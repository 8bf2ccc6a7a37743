#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/ids.hpp"

// Mooncake's trace format: a JSON object a line, with `timestamp` (ms), `input_length`, `output_length` and `hash_ids`.
namespace troupe::sim {

// Each hash id stands for this many tokens of a prompt; the last for the rest.
inline constexpr int32_t tokens_per_hash = 512;

struct TraceRequest {
  Duration arrival{};  // since the first request
  int32_t prompt_tokens = 0;
  int32_t reply_tokens = 0;  // at least 1
  std::vector<uint64_t> hashes;
};

// In order of arrival.
using Trace = std::vector<TraceRequest>;

// Never empty. Errors name the file and the line.
Result<Trace> read_trace(const std::filesystem::path& path);

// A prompt of ids in [lowest, end). Two prompts are equal for as long as their hashes are.
std::vector<TokenId> make_prompt(const TraceRequest& request, TokenId lowest, TokenId end);

}  // namespace troupe::sim
