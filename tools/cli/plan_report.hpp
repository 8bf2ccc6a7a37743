#pragma once

#include <string>
#include <vector>

#include "model/memory_plan.hpp"

// What `troupe plan` prints. `chosen` is one of `plans`.
namespace troupe::cli {

void print_plan(const ModelConfig& config, const std::string& hardware, const MemoryPlan& chosen,
                const std::vector<MemoryPlan>& plans);
void print_plan_json(const ModelConfig& config, const MemoryPlan& chosen, const std::vector<MemoryPlan>& plans);

}  // namespace troupe::cli
