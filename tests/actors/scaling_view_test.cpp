#include "actors/controller/scaling_view.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace troupe {
namespace {

Json worker(const char* id, const char* state, bool answers) {
  Json row{{"id", id}, {"pid", 1}, {"pool", "decode"}, {"state", state}};
  if (!answers) return row;
  for (const char* total :
       {"prompt_seconds", "decode_seconds", "stream_seconds", "stalled_seconds", "room_seconds", "generated_tokens"}) {
    row["totals"][total] = 1;
  }
  return row;
}

TEST(ScalingView, OnlyAServingWorkerThatAnswersIsHeard) {
  const auto silent_beside = [](const Json& second) {
    const Json actors = {worker("a", "ready", true), second, worker("drained", "draining", true)};
    return scaling_view({}, {0, 2}, actors).silent_workers;
  };
  EXPECT_EQ(silent_beside(worker("b", "ready", true)), 0);
  for (const char* state : {"ready", "starting", "down"})
    EXPECT_EQ(silent_beside(worker("b", state, false)), 1) << state;
}

}  // namespace
}  // namespace troupe
