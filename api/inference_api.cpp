#include "api/inference_api.hpp"

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/anthropic/messages.hpp"
#include "api/error_reply.hpp"
#include "api/http/cors.hpp"
#include "api/openai/requests.hpp"
#include "api/prompt_tokens.hpp"
#include "api/responses/responses.hpp"

namespace troupe {
namespace {

constexpr size_t largest_small_body = 128 * KiB;
constexpr size_t threads_per_pool = 2;
constexpr size_t max_waiting_per_pool = 1024;
constexpr size_t max_decoded_bytes = 16 * MiB;
constexpr std::string_view model_path = "/v1/models/";

// Adds the same headers to whatever reply is made, and has its status counted.
class StampingResponder final : public Responder {
 public:
  StampingResponder(std::shared_ptr<Responder> inner, HttpHeaders headers, std::function<void(int)> count)
      : inner_(std::move(inner)), headers_(std::move(headers)), count_(std::move(count)) {}

  void send(HttpReply reply) override { inner_->send(stamped(std::move(reply))); }
  void begin_stream(HttpReply reply) override { inner_->begin_stream(stamped(std::move(reply))); }
  void write(std::string_view bytes) override { inner_->write(bytes); }
  void end_stream() override { inner_->end_stream(); }
  void on_hang_up(std::function<void()> hook) override { inner_->on_hang_up(std::move(hook)); }
  bool hung_up() const override { return inner_->hung_up(); }
  void on_silence(std::function<void()> hook) override { inner_->on_silence(std::move(hook)); }

 private:
  HttpReply stamped(HttpReply reply) const {
    reply.headers.insert(reply.headers.end(), headers_.begin(), headers_.end());
    if (count_) count_(reply.status);
    return reply;
  }

  std::shared_ptr<Responder> inner_;
  HttpHeaders headers_;
  std::function<void(int)> count_;
};

// A base URL and a path are often joined with a slash too many. Those in a model's name are its own.
std::string without_stray_slashes(std::string_view path) {
  std::string tidy;
  for (const char next : path) {
    if (next != '/' || !tidy.ends_with('/') || tidy.starts_with(model_path)) tidy += next;
  }
  const bool names_model = tidy.starts_with(model_path) && tidy != model_path;
  if (tidy.size() > 1 && tidy.ends_with('/') && !names_model) tidy.pop_back();
  return tidy;
}

// The path that was meant if the client's base URL has one /v1 too many, or too few.
std::string with_version_toggled(const std::string& path) {
  constexpr std::string_view version = "/v1";
  return path.starts_with(version) ? path.substr(version.size()) : concat(version, path);
}

std::string_view api_key_of(const HttpRequest& request) {
  const std::string_view bearer = request.bearer_token();
  return bearer.empty() ? request.header("x-api-key") : bearer;
}

Status check_model_name(std::string_view name, const ServedModel& model) {
  if (name == model.name) return {};
  return not_found("the model `", name.substr(0, 256), "` does not exist; this server has `", model.name, "`")
      .about("model")
      .coded("model_not_found");
}

Json model_json(const ServedModel& model, int64_t created, int32_t context_tokens) {
  return {{"id", model.name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "troupe"},
          {"max_model_len", context_tokens}};
}

}  // namespace

struct InferenceApi::Call {
  HttpRequest request;
  std::string id;
  std::string tenant;
  std::shared_ptr<Responder> responder;
  Json document;

  Result<Field> read_body(const ServedModel& model) {
    if (const std::string_view coding = request.header("content-encoding"); !coding.empty() && coding != "identity") {
      return unsupported("the Content-Encoding header is not supported: send the body uncompressed");
    }
    document = TROUPE_TRY(parse_json(std::exchange(request.body, {})));
    Field body = TROUPE_TRY(Field::root(document));
    const std::string_view name = TROUPE_TRY(body["model"].text(model.name));
    TROUPE_TRY(check_model_name(name, model));
    return body;
  }

  openai::RequestContext context(const InferenceApi& api) const {
    return {request, id, tenant, api.model_, api.generator_.context_tokens()};
  }

  Status reply(const Json& json) const {
    responder->send(json_reply(json_text(json)));
    return {};
  }
};

struct InferenceApi::Route {
  std::string_view method;
  std::string_view path;
  Status (InferenceApi::*serve)(Call&);
  ErrorShape errors = ErrorShape::openai;
};

InferenceApi::InferenceApi(ServedModel model, Generator& generator, std::string id_prefix,
                           std::vector<std::string> cors_origins, std::function<void(int)> count_reply)
    : model_(std::make_shared<const ServedModel>(std::move(model))),
      generator_(generator),
      id_prefix_(std::move(id_prefix)),
      cors_origins_(std::move(cors_origins)),
      count_reply_(std::move(count_reply)),
      started_unix_seconds_(std::time(nullptr)),
      small_requests_(threads_per_pool, max_waiting_per_pool),
      large_requests_(threads_per_pool, max_waiting_per_pool) {}

Result<std::unique_ptr<HttpServer>> InferenceApi::serve(int listening_fd, const HttpLimits& limits) {
  return HttpServer::start(listening_fd, std::bind_front(&InferenceApi::handle, this),
                           {limits, [this](int status, const std::string& message) {
                              HttpReply reply = refusal_reply(status, message);
                              reply.headers.emplace_back("x-request-id", mint_id());
                              count_reply_(status);
                              return reply;
                            }});
}

const InferenceApi::Route* InferenceApi::find_route(std::string_view path) {
  static constexpr std::array routes{
      Route{"POST", "/v1/chat/completions", &InferenceApi::chat},
      Route{"POST", "/v1/completions", &InferenceApi::complete},
      Route{"POST", "/v1/responses", &InferenceApi::respond},
      Route{"POST", "/v1/messages", &InferenceApi::message, ErrorShape::anthropic},
      Route{"POST", "/v1/messages/count_tokens", &InferenceApi::count_tokens, ErrorShape::anthropic},
      Route{"POST", "/tokenize", &InferenceApi::tokenize},
      Route{"POST", "/detokenize", &InferenceApi::detokenize},
      Route{"GET", "/v1/models", &InferenceApi::list_models},
      Route{"GET", model_path, &InferenceApi::describe_model},
      Route{"GET", "/health", &InferenceApi::health},
  };
  if (path.starts_with(model_path)) path = model_path;
  for (const Route& route : routes) {
    if (route.path == path) return &route;
  }
  return nullptr;
}

void InferenceApi::handle(HttpRequest request, std::shared_ptr<Responder> responder) {
  const std::string id = mint_id();
  request.path = without_stray_slashes(request.path);
  const Route* route = find_route(request.path);
  HttpHeaders headers = cors_headers(request, cors_origins_);
  headers.emplace_back("x-request-id", id);
  // The name that Anthropic's SDKs read.
  if (route != nullptr && route->errors == ErrorShape::anthropic) headers.emplace_back("request-id", id);
  const bool is_health_check = route != nullptr && route->serve == &InferenceApi::health;
  responder = std::make_shared<StampingResponder>(std::move(responder), std::move(headers),
                                                  is_health_check ? nullptr : count_reply_);
  if (auto allowed = answer_preflight(request, cors_origins_)) return responder->send(std::move(*allowed));
  if (route == nullptr) {
    const std::string path = request.path.substr(0, 256);
    const std::string meant = with_version_toggled(path);
    const std::string hint = find_route(meant) != nullptr ? concat("; did you mean ", meant, "?") : "";
    return responder->send(error_reply(not_found("there is no ", path, hint)));
  }
  const bool is_get = route->method == "GET";
  if (request.method != route->method && !(is_get && request.method == "HEAD")) {
    return responder->send(wrong_method_reply(route->path, route->method, route->errors));
  }

  const auto tenant = generator_.tenant_of(api_key_of(request));
  if (!tenant && !is_health_check) return responder->send(unauthorised_reply(route->errors));

  WorkerPool& pool = request.body.size() <= largest_small_body ? small_requests_ : large_requests_;
  auto call = std::make_shared<Call>(Call{std::move(request), id, tenant.value_or(""), responder});
  if (is_get) return run(*route, *call);
  // The job is the call's only owner, so that a large document is not freed on this thread either.
  if (!pool.submit([this, route, owned = std::move(call)] { run(*route, *owned); })) {
    responder->send(error_reply(overloaded("too many requests are waiting to be read"), route->errors));
  }
}

std::string InferenceApi::mint_id() const {
  return id_prefix_ + "-" + random_hex(12);
}

void InferenceApi::run(const Route& route, Call& call) {
  if (call.responder->hung_up()) return;
  try {
    const Status status = (this->*route.serve)(call);
    if (!status) call.responder->send(error_reply(status.error(), route.errors));
  } catch (const std::exception& failure) {
    // One request must not take the router's other streams with it.
    call.responder->send(error_reply(internal_error(failure.what()), route.errors));
  }
}

Status InferenceApi::health(Call& call) {
  if (!generator_.healthy()) return unavailable("the cluster cannot serve requests now");
  return call.reply({{"status", "ok"}});
}

Status InferenceApi::list_models(Call& call) {
  const Json model = model_json(*model_, started_unix_seconds_, generator_.context_tokens());
  return call.reply({{"object", "list"}, {"data", Json::array({model})}});
}

Status InferenceApi::describe_model(Call& call) {
  TROUPE_TRY(check_model_name(call.request.path.substr(model_path.size()), *model_));
  return call.reply(model_json(*model_, started_unix_seconds_, generator_.context_tokens()));
}

Status InferenceApi::chat(Call& call) {
  const Field body = TROUPE_TRY(call.read_body(*model_));
  relay(generator_, TROUPE_TRY(openai::read_chat_request(body, call.context(*this))), call.responder);
  return {};
}

Status InferenceApi::complete(Call& call) {
  const Field body = TROUPE_TRY(call.read_body(*model_));
  relay(generator_, TROUPE_TRY(openai::read_completion_request(body, call.context(*this))), call.responder);
  return {};
}

Status InferenceApi::respond(Call& call) {
  const Field body = TROUPE_TRY(call.read_body(*model_));
  relay(generator_, TROUPE_TRY(responses::read_request(body, call.context(*this))), call.responder);
  return {};
}

Status InferenceApi::message(Call& call) {
  const Field body = TROUPE_TRY(call.read_body(*model_));
  relay(generator_, TROUPE_TRY(anthropic::read_request(body, call.context(*this))), call.responder);
  return {};
}

Status InferenceApi::count_tokens(Call& call) {
  const Field body = TROUPE_TRY(call.read_body(*model_));
  const size_t tokens = TROUPE_TRY(anthropic::count_tokens(body, call.context(*this)));
  return call.reply({{"input_tokens", tokens}});
}

Status InferenceApi::tokenize(Call& call) {
  const Field body = TROUPE_TRY(call.read_body(*model_));
  if (static_cast<bool>(body["prompt"]) == static_cast<bool>(body["messages"])) {
    return body["prompt"].invalid("or `messages` is needed, but not both");
  }
  const bool add_special_tokens = TROUPE_TRY(body["add_special_tokens"].boolean(true));
  const auto tokens =
      body["messages"] ? TROUPE_TRY(tokenize_chat(body, *model_, max_converted_tokens, call.tenant)).tokens
                       : TROUPE_TRY(tokenize_text(body["prompt"], *model_, {add_special_tokens, max_converted_tokens}));
  return call.reply({{"count", tokens.size()}, {"max_model_len", generator_.context_tokens()}, {"tokens", tokens}});
}

Status InferenceApi::detokenize(Call& call) {
  const Field body = TROUPE_TRY(call.read_body(*model_));
  const auto tokens = TROUPE_TRY(read_token_ids(body["tokens"], *model_, max_converted_tokens));
  size_t bytes = 0;
  for (const TokenId token : tokens) bytes += model_->tokenizer->token_bytes(token).size();
  if (bytes > max_decoded_bytes)
    return body["tokens"].invalid("make over " + format_size(max_decoded_bytes) + " of text");
  return call.reply({{"prompt", model_->tokenizer->decode(tokens)}});
}

}  // namespace troupe
