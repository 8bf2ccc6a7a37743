#include "actors/controller/scaling_view.hpp"

#include <nlohmann/json.hpp>

namespace troupe {
namespace {

// Absent for an actor that did not answer, or is neither a worker nor a router.
std::optional<ScalingCounts> counts_of(const Json& actor) {
  if (!actor.contains("totals")) return std::nullopt;
  const Json& totals = actor["totals"];
  if (actor["pool"] == "router") {
    return ScalingCounts{.first_token_seconds = totals["first_token_seconds"], .first_tokens = totals["first_tokens"]};
  }
  if (!totals.contains("prompt_seconds")) return std::nullopt;
  return ScalingCounts{.time = {.prompt_seconds = totals["prompt_seconds"],
                                .decode_seconds = totals["decode_seconds"],
                                .stream_seconds = totals["stream_seconds"],
                                .stalled_seconds = totals["stalled_seconds"],
                                .room_seconds = totals["room_seconds"]},
                       .generated_tokens = totals["generated_tokens"]};
}

}  // namespace

ScalingView scaling_view(Time now, Split workers, const Json& actors) {
  ScalingView view{.now = now, .workers = workers};
  view.silent_workers = workers.total();
  for (const Json& actor : actors) {
    view.queued += actor.value("queued", 0);
    const auto counts = counts_of(actor);
    if (!counts) continue;
    view.counts[actor["id"].dump() + actor["pid"].dump()] = *counts;
    // A drained worker answers too, but is not one of `workers`.
    if (actor["pool"] != "router" && actor["state"] == "ready") --view.silent_workers;
  }
  return view;
}

}  // namespace troupe
