#include "api/admin_api.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "api/admin_metrics.hpp"
#include "api/dashboard/dashboard.hpp"
#include "api/error_reply.hpp"
#include "api/field.hpp"
#include "cluster/config.hpp"
#include "cluster/spelling.hpp"

namespace troupe {
namespace {

using admin::Command;

constexpr std::string_view metrics_path = "/metrics";
constexpr size_t max_name_bytes = 256;
// The largest cluster.yaml, with every byte escaped.
constexpr size_t max_body_bytes = 8 * MiB;

bool carries_token(const HttpRequest& request, const std::string& token) {
  const std::string_view offered = request.bearer_token();
  if (offered.size() != token.size()) return false;
  // In constant time, but for the token's length, which is no secret.
  volatile int difference = 0;
  for (size_t i = 0; i < token.size(); ++i) difference = difference | (offered[i] ^ token[i]);
  return difference == 0;
}

template <class Number>
std::optional<Number> whole_number(std::string_view text, int base = 10) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

Result<Command> read_logs(std::string actor, const std::string& query) {
  admin::Logs logs{std::move(actor), default_log_lines};
  std::istringstream parameters(query);
  for (std::string parameter; std::getline(parameters, parameter, '&');) {
    const auto number = whole_number<uint64_t>(parameter.substr(parameter.find('=') + 1));
    if (parameter.starts_with("cursor=") && number) {
      logs.cursor = number;
    } else if (parameter.starts_with("lines=") && number && *number <= max_log_lines) {
      logs.lines = static_cast<uint32_t>(*number);
    } else {
      return bad_input("'", printable(parameter), "' is neither lines=N, up to ", max_log_lines, ", nor cursor=N");
    }
  }
  return logs;
}

// What stands between `before` and `after`, if that is one part of a path.
std::optional<std::string> id_in(std::string_view path, std::string_view before, std::string_view after = "") {
  if (path.size() <= before.size() + after.size() || !path.starts_with(before) || !path.ends_with(after)) return {};
  const std::string_view id = path.substr(before.size(), path.size() - before.size() - after.size());
  if (id.size() > max_name_bytes || id.find('/') != std::string_view::npos) return {};
  return std::string(id);
}

std::optional<Result<Command>> find_report(const HttpRequest& request) {
  const std::string& path = request.path;
  if (path == "/v1/status") return Command(admin::Overview{.with_measures = request.query == "measures=true"});
  if (path == metrics_path) return Command(admin::Overview{.with_measures = true});
  if (path == "/v1/actors") return Command(admin::Actors{});
  if (path == "/v1/cache") return Command(admin::CacheStats{});
  if (const auto id = id_in(path, "/v1/actors/")) return Command(admin::Inspect{*id});
  if (const auto id = id_in(path, "/v1/actors/", "/logs")) return read_logs(*id, request.query);
  if (const auto id = id_in(path, "/v1/traces/")) return Command(admin::Trace{*id});
  return std::nullopt;
}

Result<std::string> read_name(const Field& field) {
  return std::string(TROUPE_TRY(field.text({}, max_name_bytes)));
}

// A JSON string must be UTF-8, which a file and its path need not be, so `KEY_hex` may stand for `KEY`.
Result<std::string> read_bytes(const Field& body, const std::string& key) {
  const Field field = body[key + "_hex"];
  if (!field) return std::string(TROUPE_TRY(body[key].text()));
  const std::string_view digits = TROUPE_TRY(field.text());
  std::string bytes;
  for (size_t at = 0; at < digits.size(); at += 2) {
    const auto byte = whole_number<uint8_t>(digits.substr(at, 2), 16);
    if (!byte || digits.size() % 2 != 0) return field.invalid("must be pairs of hexadecimal digits");
    bytes += static_cast<char>(*byte);
  }
  return bytes;
}

Result<Command> read_scale(const Field& body) {
  const auto replicas = static_cast<int32_t>(TROUPE_TRY(body["replicas"].integer(0, max_replicas)));
  return admin::Scale{TROUPE_TRY(read_name(body["pool"])), replicas};
}

template <class Change>
Result<Command> read_actor(const Field& body) {
  return Change{TROUPE_TRY(read_name(body["actor"]))};
}

Result<Command> read_move(const Field& body) {
  const std::string actor = TROUPE_TRY(read_name(body["actor"]));
  return admin::Move{actor, TROUPE_TRY(read_name(body["pool"]))};
}

Result<Command> read_apply(const Field& body) {
  admin::Apply apply;
  apply.path = TROUPE_TRY(read_bytes(body, "path"));
  if (!apply.path.starts_with('/')) return body["path"].invalid("must be absolute");
  apply.text = TROUPE_TRY(read_bytes(body, "text"));
  apply.dry_run = TROUPE_TRY(body["dry_run"].boolean(false));
  return apply;
}

Result<Command> read_clear_cache(const Field& body) {
  if (!body["tenant"]) return admin::ClearCache{};
  const std::string tenant = TROUPE_TRY(read_name(body["tenant"]));
  // An unset variable in a script must not clear everyone's cache.
  if (tenant.empty()) return body["tenant"].invalid("cannot be empty");
  return admin::ClearCache{tenant};
}

Result<Command> read_probe_fabric(const Field& body) {
  const std::string from = TROUPE_TRY(read_name(body["from"]));
  return admin::ProbeFabric{from, TROUPE_TRY(read_name(body["to"]))};
}

struct ChangeRoute {
  std::string_view path;
  Result<Command> (*read)(const Field& body);
  std::vector<std::string_view> fields;
};

const ChangeRoute* find_change(std::string_view path) {
  static const std::vector<ChangeRoute> routes = {
      {"/v1/scale", read_scale, {"pool", "replicas"}},
      {"/v1/drain", read_actor<admin::Drain>, {"actor"}},
      {"/v1/resume", read_actor<admin::Resume>, {"actor"}},
      {"/v1/move", read_move, {"actor", "pool"}},
      {"/v1/apply", read_apply, {"path", "path_hex", "text", "text_hex", "dry_run"}},
      {"/v1/cache/clear", read_clear_cache, {"tenant"}},
      {"/v1/fabric/probe", read_probe_fabric, {"from", "to"}},
      {"/v1/down", [](const Field&) -> Result<Command> { return admin::Down{}; }, {}},
  };
  const auto found = std::ranges::find(routes, path, &ChangeRoute::path);
  return found == routes.end() ? nullptr : &*found;
}

Result<Command> read_change(const ChangeRoute& route, const std::string& text) {
  const Json document = TROUPE_TRY(parse_json(text.empty() ? "{}" : text));
  const Field body = TROUPE_TRY(Field::root(document));
  // Ignoring a misspelt dry_run would change the cluster.
  for (const auto& member : document.items()) {
    if (std::ranges::count(route.fields, member.key()) > 0) continue;
    return bad_input("unknown field '", printable(member.key()), "'; ", route.path, " takes ",
                     route.fields.empty() ? "none" : either_of(route.fields));
  }
  return route.read(body);
}

HttpReply failure(const Error& error) {
  return error_reply(error.coded(std::string(admin_error_codes.at(static_cast<size_t>(error.kind)))));
}

HttpReply refusal(int status, const std::string& message, const char* header, const char* value) {
  HttpReply reply = refusal_reply(status, message);
  reply.headers.emplace_back(header, value);
  return reply;
}

std::variant<Command, HttpReply> read_request(const HttpRequest& request, const std::string& token) {
  const bool reads = request.method == "GET" || request.method == "HEAD";
  if (auto file = reads ? dashboard_file(request.path) : std::nullopt) return std::move(*file);
  if (!(request.path == metrics_path && request.from_loopback) && !carries_token(request, token)) {
    return refusal(401, "send the admin token as 'Authorization: Bearer TOKEN'", "WWW-Authenticate", "Bearer");
  }
  const auto report = find_report(request);
  const ChangeRoute* change = find_change(request.path);
  if (!report && !change) return failure(not_found("there is nothing at ", printable(request.path)));
  const char* method = report ? "GET" : "POST";
  if (report ? !reads : request.method != method) {
    return refusal(405, concat(printable(request.path), " takes ", method), "Allow", method);
  }
  Result<Command> command = report ? *report : read_change(*change, request.body);
  if (!command) return failure(command.error());
  return std::move(*command);
}

HttpReply metrics_reply(const Json& status) {
  return {200, {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}, admin::metrics_text(status)};
}

}  // namespace

Result<std::unique_ptr<HttpServer>> serve_admin(int listening_fd, std::string token, admin::Handler handler) {
  if (token.empty()) return bad_input("the admin token is empty");
  auto serve = [token = std::move(token), handler = std::move(handler)](const HttpRequest& request,
                                                                        const std::shared_ptr<Responder>& responder) {
    auto read = read_request(request, token);
    if (auto* reply = std::get_if<HttpReply>(&read)) {
      responder->send(std::move(*reply));
      return;
    }
    const bool as_metrics = request.path == metrics_path;
    handler(std::get<Command>(std::move(read)), [responder, as_metrics](const Result<Json>& answer) {
      if (!answer) return responder->send(failure(answer.error()));
      responder->send(as_metrics ? metrics_reply(*answer) : json_reply(json_text(*answer)));
    });
  };
  return HttpServer::start(listening_fd, std::move(serve),
                           {{.body_bytes = max_body_bytes, .held_body_bytes = 4 * max_body_bytes}, refusal_reply});
}

}  // namespace troupe
