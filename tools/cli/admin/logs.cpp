// `troupe logs`: several actors' logs as one, in order of time.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "api/admin_api.hpp"
#include "tools/cli/admin/admin_client.hpp"
#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/admin/operations.hpp"

namespace troupe::cli {
namespace {

constexpr auto poll_interval = std::chrono::milliseconds(250);
constexpr std::string_view time_shape = "0000-00-00 00:00:00.000";

struct LogLine {
  std::string time;
  std::string actor;
  std::string text;
};

bool starts_with_time(std::string_view line) {
  const auto fits = [](char typed, char shape) { return shape == '0' ? typed >= '0' && typed <= '9' : typed == shape; };
  return std::ranges::equal(line.substr(0, time_shape.size()), time_shape, fits);
}

// A line with no time, such as a library's own output, stays behind the line before it.
void append_lines(const std::string& actor, const std::string& text, std::vector<LogLine>& lines) {
  std::istringstream stream(text);
  std::string time;
  for (std::string line; std::getline(stream, line);) {
    if (starts_with_time(line)) time = line.substr(0, time_shape.size());
    lines.push_back({time, actor, line});
  }
}

Json to_json(const LogLine& line) {
  Json fields = {{"time", nullptr}, {"level", nullptr}, {"actor", line.actor}, {"message", line.text}};
  if (!starts_with_time(line.text)) return fields;
  std::istringstream rest(line.text.substr(time_shape.size()));
  std::string level, actor, message;
  std::getline(rest >> level >> actor >> std::ws, message);
  fields["time"] = line.time;
  fields["level"] = level;
  fields["message"] = message;
  return fields;
}

class LogReader {
 public:
  LogReader(const Invocation& call, std::vector<std::string> actors) : call_(call), named_(std::move(actors)) {}

  // What is new since the last call; of an actor not seen before, its last `tail` lines. An actor that cannot be read
  // is passed over with a notice, unless `strict` and it was asked for by name.
  Result<std::vector<LogLine>> read(uint32_t tail, bool strict) {
    const AdminClient client = TROUPE_TRY(AdminClient::open(call_.config, call_.timeout));
    std::vector<LogLine> lines;
    for (const std::string& actor : TROUPE_TRY(list_actors(client))) {
      const auto cursor = cursors_.find(actor);
      const std::string query = cursor == cursors_.end() ? concat("lines=", tail) : "cursor=" + cursor->second;
      const auto log = client.get(concat("/v1/actors/", url_part(actor), "/logs?", query));
      if (!log && strict && !named_.empty()) return log.error();
      if (!log) {
        notice(log.error().within(for_terminal(actor)));
        continue;
      }
      cursors_[actor] = shown(*log, "cursor");
      append_lines(actor, text_in(*log, "text"), lines);
    }
    std::ranges::stable_sort(lines, {}, &LogLine::time);
    return lines;
  }

  // Each message once, however long the trouble lasts.
  void notice(const Error& error) {
    if (noticed_.insert(error.message).second) call_.notices << "troupe: " << error.message << '\n';
  }

 private:
  Result<std::set<std::string>> list_actors(const AdminClient& client) const {
    std::set<std::string> actors(named_.begin(), named_.end());
    if (!actors.empty()) return actors;
    const Json listed = TROUPE_TRY(client.get("/v1/actors"));
    for (const Json& actor : listed) actors.insert(text_in(actor, "id"));
    return actors;
  }

  const Invocation& call_;
  std::vector<std::string> named_;
  std::map<std::string, std::string> cursors_;  // by actor
  std::set<std::string> noticed_;
};

void print_lines(const Invocation& call, const std::vector<LogLine>& lines) {
  for (const LogLine& line : lines) call.out << (call.json ? json_line(to_json(line)) : for_terminal(line.text) + '\n');
  call.out.flush();
}

}  // namespace

Status show_logs(const Invocation& call, const std::vector<std::string>& actors, uint32_t lines, bool follow) {
  LogReader reader(call, actors);
  std::vector<LogLine> tail = TROUPE_TRY(reader.read(lines, /*strict=*/true));
  if (tail.size() > lines) tail.erase(tail.begin(), tail.end() - lines);
  if (call.json && !follow) {
    Json list = Json::array();
    for (const LogLine& line : tail) list.push_back(to_json(line));
    call.out << json_line(list) << std::flush;
    return {};
  }

  print_lines(call, tail);
  while (follow && call.out) {
    std::this_thread::sleep_for(poll_interval);
    if (const auto fresh = reader.read(default_log_lines, /*strict=*/false)) {
      print_lines(call, *fresh);
    } else {
      reader.notice(fresh.error());
    }
  }
  return {};
}

}  // namespace troupe::cli
