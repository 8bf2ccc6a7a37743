#include "tools/cli/admin/operations.hpp"

#include <nlohmann/json.hpp>
#include <thread>

#include "base/ids.hpp"
#include "tools/cli/admin/admin_client.hpp"
#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/cluster_file.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/admin/screen.hpp"
#include "tools/cli/admin/views.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using View = std::string (*)(const Json&);

constexpr Duration frame_time = 1s;
constexpr const char* pairs_failed = "pairs_failed";

Result<Json> fetch(const Invocation& call, const std::string& path, std::function<bool()> should_give_up = {}) {
  AdminClient client = TROUPE_TRY(AdminClient::open(call.config, call.timeout));
  client.should_give_up = std::move(should_give_up);
  return client.get(path);
}

Result<Json> submit(const Invocation& call, const std::string& path, const Json& body) {
  return TROUPE_TRY(AdminClient::open(call.config, call.timeout)).post(path, body);
}

Status print(const Invocation& call, const Result<Json>& answer, View view) {
  if (!answer) return answer.error();
  call.out << (call.json ? json_line(*answer) : view(*answer)) << std::flush;
  if (!call.out) return unavailable("cannot write the output");
  return {};
}

void show_live_top(const Invocation& call) {
  Screen screen;
  Json earlier;
  Time earlier_at;
  std::string frame;
  for (Time next = Clock::now(); !screen.quit_by(next);) {
    next = Clock::now() + frame_time;
    auto status = fetch(call, "/v1/status", [&] { return screen.quit_by(Clock::now()); });
    if (!status) {
      Screen::draw(concat("q quits. Trying again: ", for_terminal(status.error().message), "\n\n", frame));
      continue;
    }
    const Time now = Clock::now();
    frame = top_view(*status, earlier, now - earlier_at);
    earlier = std::move(*status);
    earlier_at = now;
    Screen::draw("q quits\n\n" + frame);
  }
}

std::string hex_of(const std::string& bytes) {
  return to_hex({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
}

}  // namespace

Status show_status(const Invocation& call) {
  return print(call, fetch(call, "/v1/status"), status_view);
}

Status show_actors(const Invocation& call) {
  return print(call, fetch(call, "/v1/actors"), actors_view);
}

Status show_actor(const Invocation& call, const std::string& actor) {
  return print(call, fetch(call, "/v1/actors/" + url_part(actor)), details_view);
}

Status show_trace(const Invocation& call, const std::string& request) {
  return print(call, fetch(call, "/v1/traces/" + url_part(request)), trace_view);
}

Status show_top(const Invocation& call, bool live) {
  if (call.json) return show_status(call);
  if (live) {
    show_live_top(call);
    return {};
  }
  // A rate takes two looks.
  const Json earlier = TROUPE_TRY(fetch(call, "/v1/status"));
  const Time earlier_at = Clock::now();
  std::this_thread::sleep_for(frame_time);
  const Json status = TROUPE_TRY(fetch(call, "/v1/status"));
  call.out << top_view(status, earlier, Clock::now() - earlier_at) << std::flush;
  return {};
}

Status show_cache(const Invocation& call) {
  return print(call, fetch(call, "/v1/cache"), cache_view);
}

Status show_dashboard_url(const Invocation& call) {
  const AdminClient client = TROUPE_TRY(AdminClient::open(call.config, call.timeout));
  TROUPE_TRY(client.get("/v1/actors"));
  const std::string url = TROUPE_TRY(client.dashboard_url());
  return print(call, Json{{"url", url}},
               [](const Json& answer) { return for_terminal(text_in(answer, "url")) + '\n'; });
}

Status check_fabric(const Invocation& call) {
  Json pairs = Json::array();
  Status outcome = probe_fabric(call, pairs);
  const bool tried_all = outcome || outcome.error().code == pairs_failed;
  if (call.json && tried_all) TROUPE_TRY(print(call, Json{{"fabric", pairs}}, nullptr));
  return outcome;
}

Status probe_fabric(const Invocation& call, Json& pairs) {
  const Json status = TROUPE_TRY(fetch(call, "/v1/status"));
  std::string failed;
  for (const Json& from : list_in(status, "nodes")) {
    for (const Json& to : list_in(status, "nodes")) {
      const Json nodes = {{"from", text_in(from, "name")}, {"to", text_in(to, "name")}};
      const Json pair = TROUPE_TRY(submit(call, "/v1/fabric/probe", nodes));
      if (!call.json) TROUPE_TRY(print(call, pair, fabric_pair_view));
      if (!text_in(pair, "error").empty()) failed += (failed.empty() ? "" : ", ") + pair_name(pair);
      pairs.push_back(pair);
    }
  }
  if (failed.empty()) return {};
  return unavailable("blocks could not be moved: ", failed).coded(pairs_failed);
}

Status scale(const Invocation& call, const std::string& pool, int32_t replicas) {
  return print(call, submit(call, "/v1/scale", {{"pool", pool}, {"replicas", replicas}}), changes_view);
}

Status drain(const Invocation& call, const std::string& actor) {
  return print(call, submit(call, "/v1/drain", {{"actor", actor}}), changes_view);
}

Status resume(const Invocation& call, const std::string& actor) {
  return print(call, submit(call, "/v1/resume", {{"actor", actor}}), changes_view);
}

Status move_to_pool(const Invocation& call, const std::string& actor, const std::string& pool) {
  return print(call, submit(call, "/v1/move", {{"actor", actor}, {"pool", pool}}), changes_view);
}

Status apply_file(const Invocation& call, const fs::path& file, const std::string& text, bool dry_run) {
  std::error_code ignored;
  Json body = {
      {"path_hex", hex_of(fs::absolute(file, ignored).string())}, {"text_hex", hex_of(text)}, {"dry_run", true}};
  if (dry_run || !call.json) TROUPE_TRY(print(call, submit(call, "/v1/apply", body), changes_view));
  if (dry_run) return {};
  body["dry_run"] = false;
  return print(call, submit(call, "/v1/apply", body), [](const Json&) { return std::string("applied\n"); });
}

Status clear_cache(const Invocation& call, const std::optional<std::string>& tenant) {
  return print(call, submit(call, "/v1/cache/clear", tenant ? Json{{"tenant", *tenant}} : Json::object()),
               cleared_view);
}

Status shut_down(const Invocation& call) {
  const Time deadline = Clock::now() + call.timeout;
  const AdminClient client = TROUPE_TRY(AdminClient::open(call.config, call.timeout));
  Result<Json> answer = client.post("/v1/down", Json::object());
  // The controller may be gone before its answer is out, and then the wait below is the proof.
  if (!answer && answer.error().code != connection_lost) return answer.error();
  if (!answer) answer = Json{{"changes", Json::array()}, {"actors", Json::array()}};

  while (client.port_is_open() || agent_is_running(call.config)) {
    if (Clock::now() >= deadline) {
      return unavailable("the cluster was told to stop, but is still running after ", to_seconds(call.timeout), "s");
    }
    std::this_thread::sleep_for(50ms);
  }
  return print(call, answer, [](const Json&) { return std::string("stopped\n"); });
}

}  // namespace troupe::cli
