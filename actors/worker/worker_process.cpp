// Builds a worker on a replica of real ranks.

#include <spdlog/spdlog.h>

#include <caf/actor_system.hpp>

#include "actors/process/child_main.hpp"
#include "actors/rank/replica.hpp"
#include "actors/worker/grammars.hpp"
#include "actors/worker/worker_actor.hpp"

namespace troupe {
namespace {

// Routing needs every worker's rates before its first request, so a few steps are run on throwaway tokens.
// The fastest round counts: a worker that looks too fast gets work and new samples; one that looks slow gets none.
Status warm_up(Model& model, SchedulerConfig config, RateMeter& meter) {
  constexpr int32_t prompt_tokens = 64;
  constexpr int32_t reply_tokens = 3;
  constexpr int32_t least_rounds = 3;
  constexpr int32_t most_rounds = 5;
  const Time enough = Clock::now() + std::chrono::milliseconds(100);
  config.blocks = std::min<int32_t>(config.blocks, 3 * static_cast<int32_t>(config.layout.groups.size()));
  const int32_t tokens = std::min(prompt_tokens, config.sequence_tokens() - reply_tokens);
  const RateMeter blank = meter;
  for (int32_t round = 0; round < least_rounds || (round < most_rounds && Clock::now() < enough); ++round) {
    Scheduler scheduler(config);
    const SequenceSpec spec{.tokens = std::vector<TokenId>(std::max(0, tokens)),
                            .prompt_tokens = tokens,
                            .token_limit = tokens + reply_tokens,
                            .ignore_eos = true,
                            .sampling = std::make_shared<SamplingParams>()};
    if (!scheduler.add(spec)) break;
    RateMeter trial = blank;
    while (const auto plan = scheduler.plan()) {
      const Time begun = Clock::now();
      scheduler.commit(plan->id, TROUPE_TRY(model.run(plan->batch)));
      trial.add_step(plan->batch, to_seconds(Clock::now() - begun));
    }
    if (round == 0 || trial.rates().flops_per_second > meter.rates().flops_per_second) meter = trial;
  }
  return {};
}

WorkerParts parts_on(const std::shared_ptr<Replica>& replica) {
  const LocalRank& leader = replica->leader();
  const ModelConfig& model = leader.folder().config;
  return {.scheduler = replica->scheduler(),
          .meter = RateMeter(WorkModel(model)),
          .transport = leader.pool_transport() ? leader.pool_transport() : leader.window(),
          .executor = leader.executor(),
          .device = leader.device_name(),
          .use_cores = std::bind_front(&LocalRank::use_cores, &leader),
          .grammars = std::make_shared<Grammars>(leader.folder().tokenizer, model.vocab_size, model.end_tokens),
          .staging = {leader.window(), std::bind_front(&Replica::stage_out, replica),
                      std::bind_front(&Replica::stage_in, replica)},
          .follower_pids = replica->follower_pids()};
}

}  // namespace

Result<std::shared_ptr<void>> start_worker(const ChildContext& context) {
  const auto replica = TROUPE_TRY(Replica::start(context.launch, context.network));
  WorkerParts parts = parts_on(replica);
  const Status warm = parts.executor->call([&](Model& model) { return warm_up(model, parts.scheduler, parts.meter); });
  if (!warm) fail_to_start(warm.error());
  replica->followers().started();

  const ReplicaKv& kv = replica->leader().kv();
  const int32_t threads = context.launch.getAssignment().getThreads();
  spdlog::info("ready on {}{}{}; {} of KV holds {} tokens", parts.device,
               replica->leader().on_gpu() ? "" : concat(" with ", threads, threads == 1 ? " thread" : " threads"),
               kv.ranks() == 1 ? "" : concat(", leading ", kv.ranks(), " ranks"),
               format_size(parts.scheduler.blocks * kv.physical_block_bytes()),
               parts.scheduler.blocks / parts.scheduler.layout.groups.size() * block_tokens);
  const auto worker = context.network.system().spawn<WorkerActor>(context.setup, std::move(parts));
  ChildActor::announce(worker, TROUPE_TRY(context.network.publish(worker, {context.setup.agent.host, 0})));
  return std::make_shared<caf::actor>(worker);
}

}  // namespace troupe
