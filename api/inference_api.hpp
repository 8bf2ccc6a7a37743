#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "api/generation.hpp"
#include "api/http/server.hpp"
#include "api/served_model.hpp"
#include "api/worker_pool.hpp"

namespace troupe {

// The public port. Every reply carries an id minted here, and no request is parsed on the HTTP thread.
// Destroy the server first, then this, then the generator.
class InferenceApi {
 public:
  // Request ids are `<id_prefix>-<random hex>`. Pages from `cors_origins`, where "*" is any, may call it from a
  // browser. `count_reply` is told, on any thread, the status of every reply but a health check's.
  InferenceApi(
      ServedModel model, Generator& generator, std::string id_prefix, std::vector<std::string> cors_origins = {},
      std::function<void(int status)> count_reply = [](int) {});

  // Starts a server that calls `handle`, and whose own refusals have this API's shape and ids too.
  Result<std::unique_ptr<HttpServer>> serve(int listening_fd, const HttpLimits& limits = {});

  void handle(HttpRequest request, std::shared_ptr<Responder> responder);

 private:
  struct Call;
  struct Route;

  static const Route* find_route(std::string_view path);
  std::string mint_id() const;
  void run(const Route& route, Call& call);

  Status health(Call& call);
  Status list_models(Call& call);
  Status describe_model(Call& call);
  Status chat(Call& call);
  Status complete(Call& call);
  Status respond(Call& call);
  Status message(Call& call);
  Status count_tokens(Call& call);
  Status tokenize(Call& call);
  Status detokenize(Call& call);

  std::shared_ptr<const ServedModel> model_;
  Generator& generator_;
  std::string id_prefix_;
  std::vector<std::string> cors_origins_;
  std::function<void(int)> count_reply_;
  int64_t started_unix_seconds_;
  // Apart, so that small requests never queue behind large ones.
  WorkerPool small_requests_;
  WorkerPool large_requests_;
};

}  // namespace troupe
