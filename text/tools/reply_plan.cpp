#include "text/tools/reply_plan.hpp"

#include "base/error.hpp"

namespace troupe {

std::vector<CallTrigger> call_triggers(const ToolFormat& format, const std::vector<Tool>& tools) {
  if (!format.trigger.empty()) return {{format.trigger, ""}};
  std::vector<CallTrigger> triggers;
  for (const Tool& tool : tools) {
    const auto add = [&](const std::string& call_open) {
      triggers.push_back({concat(format.section_open, call_open, tool.name, format.name_close), tool.name});
    };
    add(format.call_open);
    if (!format.other_call_open.empty()) add(format.other_call_open);
  }
  return triggers;
}

}  // namespace troupe
