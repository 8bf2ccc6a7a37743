// Cores, GPUs and memory.

#include <algorithm>
#include <fstream>
#include <set>

#include "actors/process/gpu_plugin.hpp"
#include "base/units.hpp"
#include "cluster/core_shares.hpp"
#include "cluster/gpu_shares.hpp"
#include "cpu/instruction_sets.hpp"
#include "device/gpu_backend.hpp"
#include "engine/replica_kv.hpp"
#include "engine/scheduler.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/hub.hpp"
#include "model/model.hpp"
#include "tools/cli/doctor/checks.hpp"

namespace troupe::cli {
namespace {

std::string cpu_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (const size_t colon = line.find(": "); line.starts_with("model name") && colon != std::string::npos) {
      return line.substr(colon + 2) + ", ";
    }
  }
  return "";
}

Result<ModelConfig> model_on_disk(const std::string& location, const Precision& precision) {
  HubSettings hub = hub_settings_from_environment();
  hub.offline = true;
  const std::filesystem::path file = TROUPE_TRY(resolve_config(location, hub));
  ModelConfig model = TROUPE_TRY(read_model_config(file));
  model.precision = precision;
  return model;
}

// A default kv_cache shrinks to fit, so it is left out.
struct MemoryNeed {
  uint64_t bytes = 0;
  uint64_t of_largest_process = 0;
  bool is_whole = true;
  std::set<std::string> counted_weights;  // ranks with the same shard keep one copy

  void add_process(uint64_t own, uint64_t shared = 0) {
    bytes += std::min(own, UINT64_MAX - bytes);
    of_largest_process = std::max(of_largest_process, own + shared);
  }

  Status add_ranks(const LocalReplica& replica, const ClusterConfig& config) {
    const PoolConfig& pool = replica.settings;
    const std::string& location = pool.draft.model.empty() ? config.model_location : pool.draft.model;
    const ModelConfig model = TROUPE_TRY(model_on_disk(location, config.precision));
    const SchedulerConfig steps{
        .context_tokens = model.context_tokens, .max_batch = pool.max_batch, .chunk_tokens = pool.chunk_tokens};
    const auto [tensor, pipeline, expert] = pool.parallelism;
    for (const int32_t rank : replica.ranks) {
      const RankMemory memory =
          TROUPE_TRY(rank_memory(model, cpu_footprint(), steps.step_limits(), {pool.parallelism, rank}));
      const uint64_t kv = replica_kv(model, pool.parallelism).share_of(rank, pool.kv_cache_bytes.value_or(0));
      const bool is_new =
          counted_weights.insert(concat(location, ' ', tensor, ' ', pipeline, ' ', expert, ' ', rank)).second;
      const uint64_t shared = is_new ? 0 : memory.weights;
      add_process(memory.total() - shared + kv, shared);
    }
    return {};
  }
};

}  // namespace

Finding check_cpu(const NodeShare& share, const Machine& machine) {
  const InstructionSet kernels = supported_instruction_sets().back();
  const size_t cores = machine.cores.size();
  Finding finding{
      .name = "cpu",
      .detail = concat(cpu_name(), cores, cores == 1 ? " core, " : " cores, ", to_string(kernels), " kernels")};
  if (const Status known = cpu::check_instruction_set_variable(); !known) {
    finding.mark(Verdict::problem, known.error().message, "unset it");
  }
  size_t threads = 0;
  for (const LocalReplica& replica : share.replicas) {
    if (!replica.has_model()) continue;
    if (const Status listed = check_cpus(replica.settings.cpus, machine.cores); !listed) {
      return finding.mark(Verdict::problem, concat(replica.id, ": ", listed.error().message),
                          "change the pool's `cpus`");
    }
    if (replica.on_gpus) continue;
    threads += std::max<size_t>(replica.ranks.size(),
                                replica.settings.threads.value_or(1) / replica.settings.nodes_per_replica);
  }
  if (threads > cores) {
    finding.mark(Verdict::warning, concat("the workers have ", threads, " threads, so they take turns"),
                 "lower `threads` or `replicas`");
  }
  if (threads > 0 && kernels == InstructionSet::portable) {
    finding.mark(Verdict::warning, "these are the slowest",
                 "use a GPU or a CPU with AVX2, and leave TROUPE_INSTRUCTION_SET unset");
  }
  return finding;
}

Result<std::vector<std::string>> list_gpus() {
  GpuBackend* backend = TROUPE_TRY(load_gpu_backend());
  std::vector<std::string> names;
  for (const GpuInfo& gpu : TROUPE_TRY(backend->list_gpus())) {
    names.push_back(concat(gpu.name, " (", format_size(gpu.memory_bytes), ')'));
  }
  return names;
}

Finding check_gpus(NodeShare& share, const Result<std::vector<std::string>>& names) {
  Finding finding{.name = "gpus"};
  if (!names) {
    finding.detail = "none: " + names.error().message;
  } else if (std::ranges::count(*names, names->front()) == std::ssize(*names)) {
    finding.detail = concat(names->size(), " x ", names->front());
  } else {
    for (const std::string& name : *names) finding.detail += (finding.detail.empty() ? "" : ", ") + name;
  }

  GpuSupply supply{names ? Result<int32_t>(static_cast<int32_t>(names->size())) : names.error()};
  for (const LocalReplica& replica : share.replicas)
    supply.listed.insert(replica.settings.gpus.begin(), replica.settings.gpus.end());
  for (LocalReplica& replica : share.replicas) {
    GpuDemand demand{replica.settings.device, replica.settings.gpus, static_cast<int32_t>(replica.ranks.size())};
    for (; replica.has_model() && demand.ranks > 0; --demand.ranks) {
      const Result<GpuShare> given = share_gpu(demand, supply);
      if (!given && !names) {
        return finding.mark(Verdict::problem, replica.id + " needs CUDA",
                            "install NVIDIA's driver and the CUDA back end, or write `device: auto` with no `gpus`");
      }
      if (!given)
        return finding.mark(Verdict::problem, concat(replica.id, ": ", given.error().message),
                            "change the pool to fit these GPUs");
      if (names && !given->why_not.empty()) {
        finding.mark(Verdict::warning, concat(replica.id, " would run on the CPU: ", given->why_not),
                     "lower `replicas`, or give the pool `device: cpu`");
      }
      if (!given->gpu) break;
      supply.taken.insert(*given->gpu);
      replica.on_gpus = true;
    }
  }
  // There is a driver, so a GPU was probably meant to be used.
  const auto would_take_one = [](const LocalReplica& one) {
    return one.has_model() && one.settings.device != DeviceKind::cpu;
  };
  if (!names && names.error().kind == ErrorKind::unsupported && std::ranges::any_of(share.replicas, would_take_one)) {
    finding.mark(Verdict::warning, "the workers would run on the CPU", "mend that, or write `device: cpu`");
  }
  return finding;
}

Finding check_memory(const NodeShare& share, const Machine& machine) {
  Finding finding{.name = "memory", .detail = format_size(machine.memory_bytes) + " available"};
  // It has taken its share already.
  if (share.is_running) return finding.mark(Verdict::ok, "the cluster is running", "");
  MemoryNeed need;
  for (const LocalReplica& replica : share.replicas) {
    if (!replica.has_model()) {
      need.add_process(replica.settings.memory_bytes);
    } else if (!replica.on_gpus && !need.add_ranks(replica, share.config)) {
      need.is_whole = false;
      need.add_process(replica.settings.kv_cache_bytes.value_or(0) / replica.settings.nodes_per_replica);
    }
  }
  if (need.bytes > 0) {
    finding.mark(need.bytes > machine.memory_bytes ? Verdict::problem : Verdict::ok,
                 concat("this node needs at least ", format_size(need.bytes), need.is_whole ? "" : " beside the model"),
                 "lower `kv_cache`, `memory` or `replicas`, or use `quantize` or a smaller model");
  }
  if (const auto spare = spare_address_space(); !spare) {
    finding.mark(Verdict::problem, spare.error().message, "raise `ulimit -v`");
  } else if (*spare < need.of_largest_process) {
    finding.mark(Verdict::problem,
                 concat("`ulimit -v` leaves a process ", format_size(*spare), ", and one needs ",
                        format_size(need.of_largest_process)),
                 "raise `ulimit -v`");
  }
  return finding;
}

}  // namespace troupe::cli
