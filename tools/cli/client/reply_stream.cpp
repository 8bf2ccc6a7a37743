#include "tools/cli/client/reply_stream.hpp"

#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "tools/cli/admin/answer.hpp"

namespace troupe::cli {

bool ReplyStream::next(std::string_view& bytes) {
  constexpr size_t max_event_bytes = 16 * MiB;
  if (std::exchange(is_handed_out_, false)) data_.clear();
  while (!failure_ && !is_handed_out_) {
    const size_t end = bytes.find('\n');
    partial_line_ += bytes.substr(0, end);
    bytes.remove_prefix(end == std::string_view::npos ? bytes.size() : end + 1);
    if (partial_line_.size() + data_.size() > max_event_bytes) {
      failure_ = {"malformed", "an event is over " + format_size(max_event_bytes)};
    }
    if (failure_ || end == std::string_view::npos) break;
    is_handed_out_ = ends_chunk(partial_line_);
    partial_line_.clear();
  }
  return is_handed_out_;
}

bool ReplyStream::ends_chunk(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.starts_with("data:")) {
    line.remove_prefix(line.starts_with("data: ") ? 6 : 5);
    data_.append(data_.empty() ? "" : "\n").append(line);
  } else if (!line.empty()) {
    if (first_stray_line_.empty()) first_stray_line_ = excerpt(line);
  } else if (!data_.empty()) {
    has_events_ = true;
    if (data_ != "[DONE]") return true;
    is_whole_ = true;
    data_.clear();
  }
  return false;
}

Json ReplyStream::parse() {
  auto chunk = parse_json(data_);
  if (!chunk || !chunk->is_object()) {
    failure_ = {"malformed", "an event is no JSON object: " + excerpt(data_)};
  } else if (!member(*chunk, "error").is_null() || text_in(*chunk, "object") == "error") {
    failure_ = refusal_in("stream error", data_);
  }
  if (failure_) return nullptr;
  const std::string reason = text_in(first_choice(*chunk), "finish_reason");
  if (reason == "error" || reason == "abort") failure_ = {"stream error", "the finish reason is " + reason};
  is_whole_ = is_whole_ || !reason.empty();
  return std::move(*chunk);
}

void ReplyStream::finish() {
  if (failure_ || is_whole_) return;
  failure_ = has_events_ ? Failure{"cut short", "the stream ended with neither a finish reason nor [DONE]"}
                         : Failure{"malformed", "the reply is not an event stream: " + first_stray_line_};
}

const Json& first_choice(const Json& chunk) {
  static const Json nothing;
  const auto choices = list_in(chunk, "choices");
  return choices.empty() ? nothing : choices.front();
}

std::string reasoning_in(const Json& delta) {
  const std::string text = text_in(delta, "reasoning_content");
  return text.empty() ? text_in(delta, "reasoning") : text;
}

}  // namespace troupe::cli
