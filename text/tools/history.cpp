#include "text/tools/history.hpp"

#include <algorithm>
#include <charconv>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "text/json_members.hpp"

namespace troupe {
namespace {

bool has_role(const Json& message, std::string_view role) {
  return text_of(message, "role") == role;
}

void append_content(Json& message, std::string_view separator, std::string_view text) {
  auto& content = message["content"].get_ref<std::string&>();
  content.append(content.empty() ? "" : separator).append(text);
}

Json new_message(const char* role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

// Clients send back ids of their own making, or of another server's.
class IdFitter {
 public:
  explicit IdFitter(CallIdStyle style) : style_(style) {}

  std::string fit(std::string_view id, std::string_view name) {
    const size_t index = next_++;
    if (style_ == CallIdStyle::counted) {
      uint32_t own = 0;
      const std::string_view digits = id.substr(id.rfind(':') + 1);
      std::from_chars(digits.data(), digits.data() + digits.size(), own);
      if (id != call_id(style_, name, own, "")) return call_id(style_, name, index, "");
      next_ = std::max(next_, size_t{own} + 1);
    }
    return id.empty() ? call_id(style_, name, index, std::to_string(index)) : fit_alone(id);
  }

  // Also for a result whose call has left the history.
  std::string fit_alone(std::string_view id) const {
    const auto is_plain = [](char byte) {
      return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
    };
    const bool fits = style_ != CallIdStyle::nine_characters || (id.size() == 9 && std::ranges::all_of(id, is_plain));
    return fits ? std::string(id) : call_id(style_, "", 0, id);
  }

  size_t next() const { return next_; }

 private:
  CallIdStyle style_;
  size_t next_ = 0;
};

// Most templates write no ids, so only a result's place says which call it answers.
void fit_ids(Json& calls, std::span<Json> results, IdFitter& ids) {
  std::multimap<std::string, size_t, std::less<>> unanswered;
  for (size_t index = 0; index < calls.size(); ++index) {
    Json& call = calls[index];
    unanswered.emplace(text_of(call, "id"), index);
    call["id"] = ids.fit(text_of(call, "id"), text_of(call["function"], "name"));
  }
  std::multimap<size_t, Json> ordered;
  for (Json& result : results) {
    const auto found = unanswered.lower_bound(text_of(result, "tool_call_id"));
    size_t index = calls.size();
    if (found != unanswered.end() && found->first == text_of(result, "tool_call_id")) {
      index = found->second;
      result["tool_call_id"] = calls[index]["id"];
      unanswered.erase(found);
    }
    ordered.emplace(index, std::move(result));
  }
  std::ranges::transform(ordered, results.begin(), [](auto& entry) { return std::move(entry.second); });
}

void fit_arguments(Json& arguments, const ChatDialect& dialect) {
  if (arguments.is_object() && !dialect.takes_argument_objects) {
    arguments = spaced_json(arguments);
  } else if (arguments.is_string() && !dialect.takes_argument_text) {
    arguments = Json{{"invalid_arguments", arguments}};
  }
}

class TurnFitter {
 public:
  explicit TurnFitter(const ChatDialect& dialect) : dialect_(dialect) {}

  void add(Json message) {
    const bool is_result = has_role(message, "tool");
    if (!is_result || last_is("tool")) add_waiting_calls(is_result ? 1 : SIZE_MAX);
    if (is_result && !dialect_.writes_calls) return add_user(new_message("user", text_of(message, "content")), true);
    if (has_role(message, "system")) return add_system(std::move(message));
    if (has_role(message, "user")) return add_user(std::move(message), false);
    if (has_role(message, "assistant")) return add_assistant(std::move(message));
    turns_.push_back(std::move(message));
  }

  Json finish() {
    add_waiting_calls(SIZE_MAX);
    return std::move(turns_);
  }

 private:
  // Templates that want turns to alternate also refuse an empty one.
  static constexpr std::string_view silence = " ";

  bool last_is(std::string_view role) const { return !turns_.empty() && has_role(turns_.back(), role); }

  void add_system(Json message) {
    if (!dialect_.takes_system || (has_begun_ && !dialect_.keeps_system_in_place)) {
      add_user(new_message("user", text_of(message, "content")), true);
    } else if (last_is("system") && !dialect_.takes_several_systems) {
      append_content(turns_.back(), "\n\n", text_of(message, "content"));
    } else {
      turns_.push_back(std::move(message));
    }
  }

  void add_user(Json message, bool is_renamed) {
    const bool joins = std::exchange(last_was_renamed_, is_renamed) || is_renamed || dialect_.needs_alternating_turns;
    if (last_is("user") && joins) return append_content(turns_.back(), "\n\n", text_of(message, "content"));
    if (awaits_answer_ && dialect_.needs_alternating_turns) turns_.push_back(new_message("assistant", silence));
    has_begun_ = awaits_answer_ = true;
    turns_.push_back(std::move(message));
  }

  void add_assistant(Json message) {
    has_begun_ = true;
    if (!message.contains("tool_calls")) {
      awaits_answer_ = false;
      if (dialect_.needs_alternating_turns && text_of(message, "content").empty()) message["content"] = silence;
    } else if (!dialect_.takes_parallel_calls) {
      auto& calls = message["tool_calls"].get_ref<Json::array_t&>();
      waiting_calls_.assign(calls.begin() + 1, calls.end());
      calls.resize(1);
    }
    turns_.push_back(std::move(message));
  }

  void add_waiting_calls(size_t most) {
    for (; most > 0 && !waiting_calls_.empty(); --most, waiting_calls_.pop_front()) {
      turns_.emplace_back(new_message("assistant", ""))["tool_calls"].push_back(std::move(waiting_calls_.front()));
    }
  }

  const ChatDialect& dialect_;
  Json::array_t turns_;
  std::deque<Json> waiting_calls_;  // each gets a turn of its own, before its result
  bool has_begun_ = false;
  bool awaits_answer_ = false;
  bool last_was_renamed_ = false;
};

}  // namespace

size_t fit_calls(Json& messages, const ChatDialect& dialect) {
  auto& turns = messages.get_ref<Json::array_t&>();
  const auto is_result = [](const Json& message) { return has_role(message, "tool"); };
  IdFitter ids(dialect.format->ids);
  for (auto turn = turns.begin(); turn != turns.end(); ++turn) {
    if (is_result(*turn) && dialect.writes_calls) {
      (*turn)["tool_call_id"] = ids.fit_alone(text_of(*turn, "tool_call_id"));
    } else if (is_result(*turn)) {
      (*turn)["content"] = concat("<tool_response>\n", text_of(*turn, "content"), "\n</tool_response>");
    } else if (turn->contains("tool_calls")) {
      Json& calls = (*turn)["tool_calls"];
      fit_ids(calls, {turn + 1, std::find_if_not(turn + 1, turns.end(), is_result)}, ids);
      for (Json& call : calls) {
        call.emplace("type", "function");
        fit_arguments(call["function"]["arguments"], dialect);
      }
      if (dialect.writes_calls) continue;
      append_content(*turn, dialect.format->lead, write_calls(*dialect.format, calls));
      turn->erase("tool_calls");
    }
  }
  return ids.next();
}

Json fit_turns(const Json& messages, const ChatDialect& dialect, const std::string& declaration) {
  TurnFitter fitter(dialect);
  const bool has_system = has_role(messages.front(), "system");
  if (!has_system && !declaration.empty()) fitter.add(new_message("system", declaration));
  for (const Json& message : messages) {
    Json turn = message;
    if (has_system && !declaration.empty() && &message == &messages.front()) append_content(turn, "\n\n", declaration);
    fitter.add(std::move(turn));
  }
  return fitter.finish();
}

std::string declare_tools(const Json& tools, const ToolFormat& format) {
  std::string text = "You can call these tools:\n";
  for (const Json& tool : tools) text.append(spaced_json(tool.at("function"))).append("\n");
  const Json example = Json::parse(R"([{"id": "0", "function": {"name": "NAME", "arguments": {"KEY": "VALUE"}}}])");
  return concat(text, "\nTo call one, write this and wait for its result:\n", write_calls(format, example));
}

}  // namespace troupe
