// The two kinds of drafter, and how each is built.

#include <spdlog/spdlog.h>

#include <caf/actor_system.hpp>

#include "actors/draft/draft_actor.hpp"
#include "actors/holder_wire.hpp"
#include "actors/process/child_main.hpp"
#include "actors/rank/local_rank.hpp"
#include "actors/rank/rank_life.hpp"
#include "base/units.hpp"
#include "engine/draft/model_drafter.hpp"
#include "engine/draft/suffix_drafter.hpp"
#include "model/files/hub.hpp"
#include "text/tokenizer.hpp"

namespace troupe {
namespace {

class SuffixDraftActor final : public DraftActor {
 public:
  SuffixDraftActor(caf::actor_config& config, ChildSetup setup, uint64_t memory_bytes)
      : DraftActor(config, std::move(setup)), drafter_(memory_bytes) {}

 private:
  Drafter& drafter() override { return drafter_; }

  void describe(msg::Drafter::Builder out) override {
    out.setMethod("suffix");
    out.setRememberedBytes(drafter_.replies().bytes());
    out.setBudgetBytes(drafter_.replies().budget_bytes());
  }

  SuffixDrafter drafter_;
};

class ModelDraftActor final : public DraftActor {
 public:
  ModelDraftActor(caf::actor_config& config, ChildSetup setup, std::shared_ptr<LocalRank> rank, SchedulerConfig steps,
                  std::string model)
      : DraftActor(config, std::move(setup)),
        rank_(std::move(rank)),
        model_(std::move(model)),
        drafter_(std::move(steps)) {}

 private:
  Drafter& drafter() override { return drafter_; }

  void assigned() override {
    DraftActor::assigned();
    rank_->executor()->submit(
        [rank = rank_, threads = assignment().getThreads(),
         cores = wire::to_vector<int32_t>(assignment().getCores())](Model&) { rank->use_cores(threads, cores); });
  }

  Condition advance() override {
    if (auto planned = drafter_.plan()) {
      rank_->executor()->submit([this, self = handle(), batch = std::move(*planned)](Model& model) {
        auto sampled = model.run(batch);
        if (!sampled) end_rank(sampled.error());
        post(self, [this, drawn = std::move(*sampled)] { drafter_.commit(drawn); });
      });
    }
    return DraftActor::advance();
  }

  void describe(msg::Drafter::Builder out) override {
    out.setMethod("model");
    out.setModel(model_);
    out.setDevice(rank_->device_name());
    out.setThreads(assignment().getThreads());
    wire::write(out.initBlocks(), drafter_.pool().counts());
  }

  std::shared_ptr<LocalRank> rank_;
  std::string model_;
  ModelDrafter drafter_;
};

Result<caf::actor> spawn_model_drafter(const ChildContext& context) {
  const auto launch = context.launch;
  const std::string model = launch.getSpec().getDraftModel();
  const ModelFolder target = TROUPE_TRY(ModelFolder::open(launch));
  const auto path = TROUPE_TRY(resolve_model(model, Fetch::everything, [](auto&&...) {}));
  ModelFolder folder = TROUPE_TRY(ModelFolder::open(path, target.config.precision));
  const Tokenizer targets = TROUPE_TRY(Tokenizer::parse(target.tokenizer));
  const Tokenizer own = TROUPE_TRY(Tokenizer::parse(folder.tokenizer));
  TROUPE_TRY(check_same_tokens(own, targets));

  const auto rank = TROUPE_TRY(LocalRank::open(launch, std::move(folder)));
  const uint64_t block_bytes = rank->kv().block_bytes(0);
  SchedulerConfig steps = rank->scheduler();
  steps.blocks = static_cast<int32_t>(std::min<uint64_t>(TROUPE_TRY(rank->load({})) / block_bytes, INT32_MAX));
  const Status ready = steps.sequence_tokens() > 0
                           ? rank->allocate_alone(steps.blocks)
                           : bad_input("kv_cache: holds no tokens of the draft model; give it at least ",
                                       format_size(block_bytes * steps.layout.groups.size()));
  // Returning would end the device from a thread that is not its own.
  if (!ready) fail_to_start(ready.error());
  spdlog::info("drafting with {} on {}", model, rank->device_name());
  return context.network.system().spawn<ModelDraftActor>(context.setup, rank, std::move(steps), model);
}

}  // namespace

Result<std::shared_ptr<void>> start_drafter(const ChildContext& context) {
  const auto spec = context.launch.getSpec();
  const Result<caf::actor> drafter = spec.getDraftModel().size() > 0 ? spawn_model_drafter(context)
                                                                     : context.network.system().spawn<SuffixDraftActor>(
                                                                           context.setup, spec.getMemoryBytes());
  if (!drafter) return drafter.error().within("pools.draft");
  ChildActor::announce(*drafter, TROUPE_TRY(context.network.publish(*drafter, {context.setup.agent.host, 0})));
  return std::make_shared<caf::actor>(*drafter);
}

}  // namespace troupe
