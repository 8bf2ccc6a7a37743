#include "tools/cli/client/server.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/client/http_pool.hpp"

namespace troupe::cli {
namespace {

constexpr size_t max_listed_models = 5;
constexpr size_t max_model_list_bytes = 4 * MiB;
constexpr Duration model_list_timeout = std::chrono::seconds(30);

std::string part_of(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, 0) != CURLUE_OK) return "";
  return std::unique_ptr<char, decltype(&curl_free)>(text, curl_free).get();
}

Result<std::string> only_model(std::string_view body) {
  const auto answer = parse_json(body);
  const auto models = answer ? list_in(*answer, "data") : std::span<const Json>();
  if (models.empty() || text_in(models.front(), "id").empty()) return bad_input("it lists no model");
  if (models.size() == 1) return text_in(models.front(), "id");
  std::string names;
  for (const Json& model : models.first(std::min(models.size(), max_listed_models))) {
    names += (names.empty() ? "" : ", ") + excerpt(text_in(model, "id"));
  }
  return bad_input("it lists ", models.size(), " models (", names, models.size() > max_listed_models ? ", ...)" : ")");
}

}  // namespace

Result<std::string> api_root(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parts(curl_url(), curl_url_cleanup);
  const std::string whole = url.find("://") == std::string::npos ? "http://" + url : url;
  const CURLUcode code = curl_url_set(parts.get(), CURLUPART_URL, whole.c_str(), CURLU_NON_SUPPORT_SCHEME);
  if (code != CURLUE_OK) return bad_input(curl_url_strerror(code), "; write one such as http://127.0.0.1:8000");
  const std::string scheme = part_of(parts.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return bad_input("must start with http:// or https://");
  if (!part_of(parts.get(), CURLUPART_USER).empty() || !part_of(parts.get(), CURLUPART_QUERY).empty()) {
    return bad_input("may hold neither a user nor a query; use --api-key or --header");
  }
  std::string path = part_of(parts.get(), CURLUPART_PATH);
  for (const std::string_view ending : {"/", "/completions", "/chat", "/models"}) {
    if (path.ends_with(ending)) path.resize(path.size() - ending.size());
  }
  const std::string port = part_of(parts.get(), CURLUPART_PORT);
  return concat(scheme, "://", part_of(parts.get(), CURLUPART_HOST), port.empty() ? "" : ":", port,
                path.empty() ? "/v1" : path);
}

Status add_api_key(Server& server, std::string key) {
  // A key that was read from a file may still end with its line's end.
  key.erase(key.find_last_not_of(" \r\n") + 1);
  if (key.find_first_of("\r\n") != std::string::npos) return bad_input("--api-key: must be one line");
  if (!key.empty()) server.headers.push_back("Authorization: Bearer " + key);
  return {};
}

Result<std::string> find_model(const Server& server) {
  HttpPool pool({server.url, server.headers, std::min(server.timeout, model_list_timeout)});
  std::string body;
  std::optional<Failure> failure;
  bool ended = false;
  pool.start({.path = "/models",
              .on_body = [&](std::string_view bytes) { return body.append(bytes).size() < max_model_list_bytes; },
              .on_end =
                  [&](std::optional<Failure> outcome) {
                    failure = std::move(outcome);
                    ended = true;
                  }});
  while (!ended) pool.advance(Time::max());
  if (failure) return error_of(*failure, server.url + "/models");
  auto model = only_model(body);
  if (model) return model;
  return bad_input(server.url, "/models: ", for_terminal(model.error().message), "; name one with --model");
}

}  // namespace troupe::cli
