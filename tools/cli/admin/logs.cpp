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
  std::string text;
  Json fields;
};

bool starts_with_time(std::string_view line) {
  const auto fits = [](char typed, char shape) { return shape == '0' ? typed >= '0' && typed <= '9' : typed == shape; };
  return std::ranges::equal(line.substr(0, time_shape.size()), time_shape, fits);
}

// The fields of a line in either `log_format`. One that is in neither has no time or level.
Json fields_of(const std::string& actor, const std::string& line) {
  Json fields = {{"time", nullptr}, {"level", nullptr}, {"actor", actor}, {"message", line}};
  if (starts_with_time(line)) {
    std::istringstream rest(line.substr(time_shape.size()));
    std::string level, name, message;
    std::getline(rest >> level >> name >> std::ws, message);
    fields.update({{"time", line.substr(0, time_shape.size())}, {"level", level}, {"message", message}});
  } else if (const auto object = parse_json(line); object && text_in(*object, "time").size() > time_shape.size()) {
    fields.update(*object);
    fields["time"] = text_in(*object, "time").substr(0, time_shape.size()).replace(time_shape.find(' '), 1, " ");
  }
  return fields;
}

// A line with no time, such as a library's own output, stays behind the line before it.
void append_lines(const std::string& actor, const std::string& text, std::vector<LogLine>& lines) {
  std::istringstream stream(text);
  std::string time;
  for (std::string line; std::getline(stream, line);) {
    Json fields = fields_of(actor, line);
    if (!fields["time"].is_null()) time = fields["time"];
    lines.push_back({time, line, std::move(fields)});
  }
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
  for (const LogLine& line : lines) call.out << (call.json ? json_line(line.fields) : for_terminal(line.text) + '\n');
  call.out.flush();
}

}  // namespace

Status show_logs(const Invocation& call, const std::vector<std::string>& actors, uint32_t lines, bool follow) {
  LogReader reader(call, actors);
  std::vector<LogLine> tail = TROUPE_TRY(reader.read(lines, /*strict=*/true));
  if (tail.size() > lines) tail.erase(tail.begin(), tail.end() - lines);
  if (call.json && !follow) {
    Json list = Json::array();
    for (const LogLine& line : tail) list.push_back(line.fields);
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
