#pragma once

#include <string>
#include <vector>

#include "api/generation.hpp"
#include "base/clock.hpp"
#include "schema/inspection.capnp.h"

namespace troupe {

// Where a request ran and what it reused. It holds none of the request's text.
struct RequestTrace {
  struct Step {
    Duration at;
    const char* what;
    std::string actor;
    int64_t tokens = 0;
  };

  void note(const char* what, std::string actor = {}, int64_t tokens = 0);
  void write(msg::Trace::Builder out) const;

  std::string id;
  std::string router;
  std::string tenant;
  msg::Trace::State state = msg::Trace::State::LIVE;
  std::string prefill;
  std::string decode;
  Usage usage;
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
