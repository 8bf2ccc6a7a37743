#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/generation.hpp"
#include "base/clock.hpp"
#include "schema/inspection.capnp.h"

namespace troupe {

// What a router measures of its requests, for the metrics. Its request actors and HTTP threads all add to it.
class Measures {
 public:
  // Since the request began.
  struct Times {
    Duration admitted{};
    Duration first_token{};
    Duration ended{};
  };

  Measures();

  void add_reply(int http_status);
  void add_first_token(const Times& times);
  // Tokens that came together, `gap` after those before them.
  void add_tokens(int64_t count, std::optional<Duration> gap);
  void add_finish(FinishReason reason);
  void add_completion(const Times& times, const Usage& usage, int32_t choices);

  void write(msg::Measures::Builder out) const;

 private:
  class Histogram {
   public:
    explicit Histogram(std::span<const double> bounds) : bounds_(bounds), counts_(bounds.size() + 1) {}
    void add(double value);
    void write(msg::Histogram::Builder out) const;

   private:
    std::span<const double> bounds_;
    std::vector<uint64_t> counts_;
    double sum_ = 0;
  };

  mutable std::mutex mutex_;
  Histogram first_token_, between_tokens_, per_token_, whole_, queued_, prefill_, decode_;
  Histogram prompt_tokens_, reply_tokens_;
  uint64_t generated_tokens_ = 0;
  std::map<std::string, uint64_t> finishes_;
  std::map<std::string, uint64_t> replies_;
};

}  // namespace troupe
