#include "tools/cli/bench/reply_reader.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tools/cli/admin/answer.hpp"

namespace troupe::bench {
namespace {

using cli::list_in;
using cli::member;
using cli::text_in;

std::optional<int64_t> count_in(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > INT32_MAX) return std::nullopt;
  return value.get<int64_t>();
}

// A later chunk's counts replace an earlier one's. llama.cpp keeps some of them in `timings`.
void read_usage(const Json& chunk, Usage& usage) {
  if (const Json& timings = member(chunk, "timings"); timings.is_object()) {
    if (const auto cached = count_in(timings, "cache_n")) usage.cached_tokens = cached;
    usage.drafted_tokens = count_in(timings, "draft_n").value_or(usage.drafted_tokens);
    usage.accepted_drafts = count_in(timings, "draft_n_accepted").value_or(usage.accepted_drafts);
  }
  const Json& counts = member(chunk, "usage");
  if (!counts.is_object()) return;
  usage.prompt_tokens = count_in(counts, "prompt_tokens");
  usage.output_tokens = count_in(counts, "completion_tokens");
  if (const auto cached = count_in(member(counts, "prompt_tokens_details"), "cached_tokens")) {
    usage.cached_tokens = cached;
  }
  const Json& details = member(counts, "completion_tokens_details");
  const int64_t accepted = count_in(details, "accepted_prediction_tokens").value_or(0);
  const int64_t drafted = accepted + count_in(details, "rejected_prediction_tokens").value_or(0);
  if (drafted == 0) return;
  usage.drafted_tokens = drafted;
  usage.accepted_drafts = accepted;
}

bool needs_no_escape(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; });
}

bool has_other_output(const Json& delta) {
  return !cli::reasoning_in(delta).empty() || !text_in(delta, "refusal").empty() ||
         !list_in(delta, "tool_calls").empty();
}

}  // namespace

bool ReplyReader::read(std::string_view bytes, double now, Record& record) {
  while (stream_.next(bytes)) read_chunk(now, record);
  return is_sound(record);
}

void ReplyReader::finish(double now, Record& record) {
  read(cli::ReplyStream::last_bytes, now, record);
  stream_.finish();
  if (!is_sound(record)) return;
  // All of its tokens were ones without text.
  if (record.chunks.empty()) record.chunks.push_back(now);
  record.state = Record::State::completed;
}

bool ReplyReader::is_sound(Record& record) const {
  const std::optional<Failure>& failure = stream_.failure();
  if (!failure) return true;
  record.state = Record::State::failed;
  record.failure = *failure;
  return false;
}

void ReplyReader::read_chunk(double now, Record& record) {
  if (const std::string_view text = text_in_same_frame(); !text.empty()) {
    if (keeps_text_) record.text += text;
    return record.chunks.push_back(now);
  }
  const Json chunk = stream_.parse();
  read_usage(chunk, record.usage);

  // A chunk with only a role, or an empty one that keeps the connection alive, is no output.
  const Json& choice = cli::first_choice(chunk);
  const Json& delta = member(choice, "delta");
  const std::string text = delta.is_object() ? text_in(delta, "content") : text_in(choice, "text");
  if (!text.empty() || has_other_output(delta)) record.chunks.push_back(now);
  if (!text.empty()) remember_frame(text);
  if (keeps_text_) record.text += text;
}

void ReplyReader::remember_frame(const std::string& text) {
  if (!needs_no_escape(text)) return;
  const std::string& data = stream_.data();
  const std::string quoted = '"' + text + '"';
  const size_t start = data.find(quoted);
  if (start == std::string::npos || start != data.rfind(quoted)) return;
  before_text_ = data.substr(0, start + 1);
  after_text_ = data.substr(start + 1 + text.size());
}

std::string_view ReplyReader::text_in_same_frame() const {
  std::string_view text = stream_.data();
  if (before_text_.empty() || !text.starts_with(before_text_)) return {};
  text.remove_prefix(before_text_.size());
  if (!text.ends_with(after_text_)) return {};
  text.remove_suffix(after_text_.size());
  return needs_no_escape(text) ? text : std::string_view();
}

}  // namespace troupe::bench
