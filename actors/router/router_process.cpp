// Builds a router from the model's text files and the socket that its agent passed down.

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <caf/actor_system.hpp>

#include "actors/process/child_main.hpp"
#include "actors/process/door.hpp"
#include "actors/process/model_folder.hpp"
#include "actors/router/router_actor.hpp"
#include "api/inference_api.hpp"

namespace troupe {
namespace {

struct RunningRouter {
  std::shared_ptr<FrontDesk> desk;
  caf::actor actor;
  std::unique_ptr<InferenceApi> api;
};

Result<ServedModel> served_model(msg::Launch::Reader launch, const ModelFolder& folder) {
  std::optional<std::filesystem::path> template_file;
  if (launch.hasChatTemplate()) template_file = launch.getChatTemplate().cStr();
  auto tokenizer = std::make_shared<const Tokenizer>(TROUPE_TRY(Tokenizer::parse(folder.tokenizer)));
  ServedModel model{launch.getModelName(), folder.config.vocab_size, std::move(tokenizer),
                    ChatTemplate::load(folder.path, template_file)};
  if (!model.chat_template) {
    if (model.chat_template.error().kind != ErrorKind::not_found) return model.chat_template.error();
    spdlog::warn("chat requests will be refused: {}", model.chat_template.error().message);
    return model;
  }
  model.dialect =
      recognise_dialect(*model.chat_template, launch.getToolFormat().cStr(), launch.getReasoningFormat().cStr());
  const ChatDialect& dialect = model.dialect;
  if (dialect.has_unknown_format) spdlog::warn("the chat template's tool format is unknown; see `tool_format`");
  spdlog::info("tool format: {}; reasoning format: {}",
               dialect.writes_calls || dialect.format != ChatDialect().format ? dialect.format->name : "generic",
               dialect.reasoning != nullptr ? dialect.reasoning->name : "none");
  return model;
}

}  // namespace

Result<std::shared_ptr<void>> start_router(const ChildContext& context) {
  const ModelFolder folder = TROUPE_TRY(ModelFolder::open(context.launch));
  ServedModel model = TROUPE_TRY(served_model(context.launch, folder));

  auto router = std::make_shared<RunningRouter>();
  router->desk =
      std::make_shared<FrontDesk>(context.setup.id, model.tokenizer, folder.key(), folder.config.context_tokens);
  // Before the door opens, or the first requests would need no key.
  router->desk->set_tenants(context.launch.getAssignment().getRouters());
  const auto door = std::make_shared<Door>();
  router->actor = context.network.system().spawn<RouterActor>(
      context.setup, RouterParts{WorkModel(folder.config), kv_layout(folder.config), router->desk,
                                 std::bind_front(&Door::close, door)});
  router->desk->attach(router->actor);

  std::vector<std::string> cors_origins;
  for (const auto origin : context.launch.getCorsOrigins()) cors_origins.emplace_back(origin.cStr());
  router->api =
      std::make_unique<InferenceApi>(std::move(model), *router->desk, context.setup.id, std::move(cors_origins),
                                     std::bind_front(&Measures::add_reply, router->desk->measures()));
  door->open(TROUPE_TRY(router->api->serve(socket_descriptor)));
  close(socket_descriptor);
  ChildActor::announce(router->actor, 0);
  return router;
}

}  // namespace troupe
