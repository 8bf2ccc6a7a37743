#pragma once

// Figures that the JSON of `bench` and of `sim` spell alike.

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "text/json_parser.hpp"
#include "tools/cli/bench/distribution.hpp"

namespace troupe::bench {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json latency_json(const Distribution& times, bool weighted = false) {
  if (times.size() == 0) return nullptr;
  const auto in_ms = [](double seconds) { return std::round(seconds * 1e6) / 1e3; };
  const auto at = [&](double share) {
    return in_ms(weighted ? times.weighted_quantile(share) : times.quantile(share));
  };
  return {{"p50", at(0.5)},
          {"p90", at(0.9)},
          {"p99", at(0.99)},
          {"max", at(1)},
          {"mean", in_ms(weighted ? times.weighted_mean() : times.mean())},
          {"samples", times.size()}};
}

}  // namespace troupe::bench
