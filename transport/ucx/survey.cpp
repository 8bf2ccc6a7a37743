#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "transport/ucx/log.hpp"
#include "transport/ucx/worker.hpp"
#include "transport/ucx_survey.hpp"

namespace troupe {
namespace {

std::string describe(ucp_context_h context) {
  char* text = nullptr;
  size_t bytes = 0;
  FILE* stream = open_memstream(&text, &bytes);
  TROUPE_ASSERT(stream != nullptr);
  ucp_context_print_info(context, stream);
  static_cast<void>(std::fclose(stream));
  return std::unique_ptr<char, decltype(&std::free)>(text, std::free).get();
}

// UCX has no call that lists them. It prints each as "#  resource 1 :  md 1  dev 1  flags -- tcp/lo".
std::vector<std::string> transports_of(ucp_context_h context) {
  std::vector<std::string> names;
  std::istringstream lines(describe(context));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" resource ") == std::string::npos) continue;
    const std::string resource = line.substr(line.rfind(' ') + 1);
    const std::string name = resource.substr(0, resource.find('/'));
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

std::string ucx_version() {
  return ucp_get_version_string();
}

Result<UcxSurvey> survey_ucx(const std::string& host) {
  const ucx::Interface interface = TROUPE_TRY(ucx::find_interface(host));
  ucx::send_ucx_log_to_spdlog();
  ucx::HeldErrors errors;
  ucx::Worker worker;
  if (const ucs_status_t status = worker.start(interface); status != UCS_OK) {
    return unavailable("cannot start UCX: ", errors.take_cause(ucs_status_string(status)));
  }
  UcxSurvey survey{interface.name, transports_of(worker.context())};
  survey.has_rdma = std::ranges::any_of(
      survey.transports, [](const std::string& name) { return name.starts_with("rc_") || name.starts_with("dc_"); });
  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  survey.reaches_gpus = ucp_context_query(worker.context(), &attributes) == UCS_OK &&
                        (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
  return survey;
}

}  // namespace troupe
