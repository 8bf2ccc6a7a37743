#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/cli/client/failure.hpp"

namespace troupe::bench {

using cli::Failure;

// As the server reports it. Servers differ in how much they say.
struct Usage {
  std::optional<int64_t> prompt_tokens;
  std::optional<int64_t> output_tokens;
  std::optional<int64_t> cached_tokens;
  int64_t drafted_tokens = 0;
  int64_t accepted_drafts = 0;
};

// One request. Its times are seconds from the start of the run.
struct Record {
  enum class State : uint8_t { unfinished, completed, failed };

  int64_t session = 0;
  int32_t turn = 0;
  int32_t asked_tokens = 0;
  double due = 0;  // latencies count from here, so that a request which had to wait in the client shows it
  double sent = 0;
  double ended = 0;
  std::vector<double> chunks;  // when each piece of output came
  std::string text;            // kept only if something needs it
  Usage usage;
  State state = State::unfinished;
  Failure failure;

  // Without usage, a chunk is taken for a token.
  int64_t output_tokens() const { return usage.output_tokens.value_or(std::ssize(chunks)); }
};

struct Run {
  std::vector<Record> records;
  double seconds = 0;
  double monotonic_start = 0;  // lines up the runs of one machine
  double cpu_seconds = 0;      // the generator's own
  bool interrupted = false;
};

}  // namespace troupe::bench
