#include "actors/router/measures.hpp"

#include <algorithm>
#include <array>

#include "actors/wire.hpp"

namespace troupe {
namespace {

constexpr std::array seconds{0.001, 0.002, 0.003, 0.005, 0.0075, 0.01,  0.015, 0.02,  0.03,  0.05, 0.075,
                             0.1,   0.15,  0.2,   0.3,   0.5,    0.75,  1.0,   1.5,   2.0,   3.0,  5.0,
                             7.5,   10.0,  20.0,  30.0,  60.0,   120.0, 300.0, 600.0, 1800.0};
constexpr std::array tokens{1e0, 1e1, 2e1, 5e1, 1e2, 2e2, 5e2, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6};
// By FinishReason.
constexpr std::array finish_names{"stop", "length", "tool_calls"};

void write_counts(capnp::List<msg::Measures::Count>::Builder out, const std::map<std::string, uint64_t>& counts) {
  wire::fill(out, counts, [](auto entry, const auto& named) {
    entry.setName(named.first);
    entry.setCount(named.second);
  });
}

}  // namespace

void Measures::Histogram::add(double value) {
  ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
  sum_ += value;
}

void Measures::Histogram::write(msg::Histogram::Builder out) const {
  out.setBounds(kj::arrayPtr(bounds_.data(), bounds_.size()));
  out.setCounts(wire::array(counts_));
  out.setSum(sum_);
}

Measures::Measures()
    : first_token_(seconds),
      between_tokens_(seconds),
      per_token_(seconds),
      whole_(seconds),
      queued_(seconds),
      prefill_(seconds),
      decode_(seconds),
      prompt_tokens_(tokens),
      reply_tokens_(tokens) {
  // Prometheus sees no increase in a counter that is born at 1.
  for (const char* name : finish_names) finishes_[name] = 0;
  for (const char* status : {"200", "400", "401", "404", "429", "500", "503"}) replies_[status] = 0;
}

void Measures::add_reply(int http_status) {
  const std::scoped_lock lock(mutex_);
  ++replies_[std::to_string(http_status)];
}

void Measures::add_first_token(const Times& times) {
  const std::scoped_lock lock(mutex_);
  first_token_.add(to_seconds(times.first_token));
  queued_.add(to_seconds(times.admitted));
  prefill_.add(to_seconds(times.first_token - times.admitted));
}

void Measures::add_tokens(int64_t count, std::optional<Duration> gap) {
  const std::scoped_lock lock(mutex_);
  generated_tokens_ += count;
  if (gap) between_tokens_.add(to_seconds(*gap));
}

void Measures::add_finish(FinishReason reason) {
  const std::scoped_lock lock(mutex_);
  ++finishes_[finish_names.at(static_cast<size_t>(reason))];
}

void Measures::add_completion(const Times& times, const Usage& usage, int32_t choices) {
  const double decoding = to_seconds(times.ended - times.first_token);
  const double later_tokens = (static_cast<double>(usage.completion_tokens) / choices) - 1;
  const std::scoped_lock lock(mutex_);
  whole_.add(to_seconds(times.ended));
  decode_.add(decoding);
  if (later_tokens > 0) per_token_.add(decoding / later_tokens);
  prompt_tokens_.add(static_cast<double>(usage.prompt_tokens));
  reply_tokens_.add(static_cast<double>(usage.completion_tokens));
}

void Measures::write(msg::Measures::Builder out) const {
  const std::scoped_lock lock(mutex_);
  first_token_.write(out.initFirstToken());
  between_tokens_.write(out.initBetweenTokens());
  per_token_.write(out.initPerToken());
  whole_.write(out.initWhole());
  queued_.write(out.initQueued());
  prefill_.write(out.initPrefill());
  decode_.write(out.initDecode());
  prompt_tokens_.write(out.initPromptTokens());
  reply_tokens_.write(out.initReplyTokens());
  out.setGeneratedTokens(generated_tokens_);
  write_counts(out.initFinishes(finishes_.size()), finishes_);
  write_counts(out.initReplies(replies_.size()), replies_);
}

}  // namespace troupe
