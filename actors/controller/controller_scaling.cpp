// Shows the scaling policy what the actors report, and carries out its steps.

#include <spdlog/spdlog.h>

#include "actors/controller/controller_actor.hpp"
#include "actors/controller/scaling_view.hpp"

namespace troupe {

void ControllerActor::plan_scaling_review() {
  const std::optional<AutoscaleConfig>& config = desired().config().autoscale;
  if (!config) scaling_ = {};
  if (!config || std::exchange(review_is_planned_, true)) return;
  after(config->interval, [this] {
    inspect_all([this, now = Clock::now()](const Json& actors) {
      review_scaling(now, actors);
      review_is_planned_ = false;
      // The last answer's turn would otherwise end without advancing.
      post(handle(), [] {});
    });
  });
}

void ControllerActor::review_scaling(Time now, const Json& actors) {
  if (!desired().config().autoscale || ending_ != Ending::none) return;
  const Roster& roster = desired().roster();
  ScalingView view = scaling_view(now, {roster.replicas.at(Pool::prefill), roster.replicas.at(Pool::decode)}, actors);
  view.settled = heard_enough_ && roster.whole && changes_.empty() && desired().converged(seen_);
  for (const Json& actor : actors) {
    if (actor["pool"] == "node" && actor.contains("cores")) {
      seen_.cores[actor["node"]] = static_cast<int32_t>(actor["cores"].size());
    }
  }
  view.room = {desired().room_for(Pool::prefill, seen_.cores), desired().room_for(Pool::decode, seen_.cores)};

  const std::optional<ScalingStep> step = scaling_.policy.review(*desired().config().autoscale, view);
  if (!step) return;
  if (const Status taken = desired().resplit(step->to.prefill, step->to.decode, seen_); !taken) {
    return spdlog::warn("autoscaling could not act: {}", taken.error().message);
  }
  spdlog::info("autoscaling {}: {}", step->action(), step->reason);
  scaling_.last_step = step;
  scaling_.last_step_at = now;
  ++scaling_.steps;
}

Json ControllerActor::scaling_report() const {
  if (!desired().config().autoscale) return nullptr;
  const std::optional<ScalingStep>& step = scaling_.last_step;
  return {{"steps", scaling_.steps},
          {"action", step ? Json(step->action()) : Json()},
          {"reason", step ? Json(step->reason) : Json()},
          {"seconds_ago", step ? Json(to_seconds(Clock::now() - scaling_.last_step_at)) : Json()}};
}

}  // namespace troupe
