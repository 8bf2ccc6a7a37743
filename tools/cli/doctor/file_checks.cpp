// The files that cluster.yaml names beside the model.

#include "base/places.hpp"
#include "model/files/checkpoint.hpp"
#include "text/chat_template.hpp"
#include "tools/cli/doctor/checks.hpp"
#include "transport/caf/tls.hpp"

namespace troupe::cli {
namespace {

template <class Loaded>
Finding finding_of(const char* name, const std::string& place, const Result<Loaded>& loaded, const char* remedy) {
  Finding finding{.name = name, .detail = place};
  if (!loaded) finding.mark(Verdict::problem, loaded.error().message, remedy);
  return finding;
}

}  // namespace

std::vector<Finding> check_named_files(const NodeShare& share) {
  const ClusterConfig& config = share.config;
  std::vector<Finding> findings;
  if (config.chat_template && share.has(Pool::router)) {
    findings.push_back(finding_of("chat_template", config.chat_template->string(),
                                  ChatTemplate::load(config.model_location, config.chat_template),
                                  "correct the file, or `chat_template`"));
  }
  const DraftConfig& draft = config.draft();
  if (draft.method == DraftMethod::model && share.has(Pool::draft)) {
    findings.emplace_back(check_model(draft.model)).name = "draft_model";
  } else if (draft.method == DraftMethod::eagle3 && !is_hub_id(draft.model)) {
    findings.push_back(
        finding_of("draft_model", draft.model, Checkpoint::open(draft.model), "correct `pools.draft.model`"));
  }
  if (config.tls) {
    findings.push_back(finding_of("tls", config.tls->string(), TlsContext::load(*config.tls, share.node.name),
                                  "run `troupe certs`, and copy ca.crt and this node's two files here"));
  }
  return findings;
}

}  // namespace troupe::cli
