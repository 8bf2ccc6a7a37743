#include "cpu/cpu_device.hpp"

#include <algorithm>
#include <array>

#include "cpu/cpu_stream.hpp"
#include "cpu/instruction_sets.hpp"
#include "cpu/tensors.hpp"

namespace troupe {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const cpu::Kernels& kernels, std::unique_ptr<cpu::ThreadPool> pool) : machine_{kernels, std::move(pool)} {}

  Result<std::unique_ptr<Linear>> load_linear(std::span<const LinearPart> parts) override {
    return cpu::pack_linear(machine_, parts, /*gated=*/false);
  }
  Result<std::unique_ptr<Linear>> load_gated_linear(const LinearPart& gate, const LinearPart& up) override {
    return cpu::pack_linear(machine_, std::array{gate, up}, /*gated=*/true);
  }
  Result<std::unique_ptr<Norm>> load_norm(const HostTensor& weights, float epsilon) override {
    return cpu::pack_norm(machine_, weights, epsilon);
  }
  Result<std::unique_ptr<Activations>> allocate(Format format, int32_t rows, int32_t columns) override {
    return cpu::allocate_activations(machine_, format, rows, columns);
  }
  Result<std::unique_ptr<Stream>> make_stream(const StreamShape& shape) override {
    return cpu::make_cpu_stream(machine_, shape);
  }

  cpu::ThreadPool& pool() const { return *machine_.pool; }

 private:
  cpu::Machine machine_;
};

}  // namespace

Result<std::unique_ptr<Device>> make_cpu_device(const CpuOptions& options) {
  const std::vector<InstructionSet> supported = supported_instruction_sets();
  const InstructionSet chosen = options.instruction_set.value_or(supported.back());
  if (std::ranges::count(supported, chosen) == 0) return unsupported("this CPU cannot run ", to_string(chosen));
  auto pool = TROUPE_TRY(cpu::ThreadPool::start(options.threads, options.cores));
  return std::make_unique<CpuDevice>(cpu::kernels_for(chosen), std::move(pool));
}

Status set_cpu_threads(Device& device, int32_t threads, const std::vector<int32_t>& cores) {
  return dynamic_cast<CpuDevice&>(device).pool().resize(threads, cores);
}

}  // namespace troupe
