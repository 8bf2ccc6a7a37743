#include "cpu/instruction_sets.hpp"

namespace troupe {

std::string_view to_string(InstructionSet instruction_set) {
  switch (instruction_set) {
    case InstructionSet::avx2:
      return "avx2";
    case InstructionSet::avx512_bf16:
      return "avx512_bf16";
    case InstructionSet::portable:
      break;
  }
  return "portable";
}

std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> sets{InstructionSet::portable};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(InstructionSet::avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bf16")) {
    sets.push_back(InstructionSet::avx512_bf16);
  }
#endif
  return sets;
}

const cpu::Kernels& cpu::kernels_for([[maybe_unused]] InstructionSet instruction_set) {
#if defined(__x86_64__)
  if (instruction_set == InstructionSet::avx512_bf16) return avx512_bf16::kernels;
  if (instruction_set == InstructionSet::avx2) return avx2::kernels;
#endif
  return portable::kernels;
}

}  // namespace troupe
