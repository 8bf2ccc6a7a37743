#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/conversation_memory.hpp"
#include "api/generation.hpp"
#include "base/clock.hpp"
#include "schema/inspection.capnp.h"

namespace troupe {

// Where a prompt's cached tokens were found.
struct Reuse {
  int64_t total() const { return worker + peer + memory + disk; }
  Reuse& operator+=(const Reuse& other);
  void write(msg::Trace::Reuse::Builder out) const;

  int64_t worker = 0;
  int64_t peer = 0;
  int64_t memory = 0;
  int64_t disk = 0;
};

// Where a request ran and what it reused. It holds none of the request's text.
struct RequestTrace {
  struct Step {
    Duration at;
    const char* what;
    std::string actor;
    int64_t tokens = 0;
  };

  void note(const char* what, std::string actor = {}, int64_t tokens = 0);
  // As note(), but counted into the last step if that was of the same kind and actor.
  void add(const char* what, std::string actor, int64_t tokens);
  void write(msg::Trace::Builder out) const;

  std::string id;
  std::string router;
  std::string tenant;
  msg::Trace::State state = msg::Trace::State::LIVE;
  std::string prefill;
  std::string decode;
  Usage usage;
  Reuse reused;
  std::optional<Divergence> divergence;
  int64_t pulled_tokens = 0;
  int64_t recomputed_tokens = 0;
  int32_t failovers = 0;
  int32_t moves = 0;
  std::string error;
  Time begun = Clock::now();
  std::vector<Step> steps;
  bool changed = true;
};

}  // namespace troupe
