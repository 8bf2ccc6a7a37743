#include "actors/node/node_facts.hpp"

#include <unistd.h>

#include "actors/process/state_folder.hpp"
#include "actors/wire.hpp"

namespace troupe {

void NodeFacts::tell_child(msg::Launch::Builder launch) const {
  const auto spec = launch.asReader().getSpec();
  wire::write(launch.initAgent(), address);
  launch.setAgentPid(getpid());
  if (config.tls) launch.setTlsFolder(config.tls->string());
  launch.setStateDir(config.state_dir.string());
  launch.setLogFile(StateFolder(config.state_dir).log_file(spec.getId()).string());
  launch.setJsonLogs(config.log_format == "json");

  launch.setModelName(config.model);
  launch.setModelFolder(model_folder.string());
  launch.setEndTokens(wire::array(model.end_tokens));
  launch.setDraftHeadFolder(draft_head_folder.string());
  launch.setQuantize(static_cast<msg::Launch::Quantize>(config.precision.weights));
  launch.setKvType(static_cast<msg::Launch::KvType>(config.precision.kv));
  if (config.chat_template) launch.setChatTemplate(config.chat_template->string());
  launch.setToolFormat(config.tool_format);
  launch.setReasoningFormat(config.reasoning_format);
  auto origins = launch.initCorsOrigins(config.cors_origins.size());
  for (unsigned i = 0; i < origins.size(); ++i) origins.set(i, config.cors_origins[i]);

  if (spec.getPool() != msg::Pool::CONTROLLER) return;
  wire::write(launch.initListen(), config.listen);
  launch.setConfigPath(config_file.string());
  launch.setConfigText(wire::data(config_text));
}

}  // namespace troupe
