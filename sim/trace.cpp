#include "sim/trace.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

#include "base/units.hpp"
#include "sim/random.hpp"

namespace troupe::sim {
namespace {

using nlohmann::json;

constexpr int64_t most_tokens = 1 << 24;
// Milliseconds since 1970 fit, and so do their nanoseconds in a Duration.
constexpr double latest_timestamp = 4e12;

Result<int32_t> length(const json& line, const char* key, int64_t least) {
  const auto value = line.find(key);
  if (value == line.end() || !value->is_number_integer() || value->get<int64_t>() < least ||
      value->get<int64_t>() > most_tokens) {
    return bad_input("`", key, "` must be a whole number from ", least, " to ", most_tokens);
  }
  return value->get<int32_t>();
}

Result<TraceRequest> parse_request(std::string_view text) {
  const json line = json::parse(text, nullptr, false);
  if (!line.is_object())
    return bad_input("expected a JSON object with timestamp, input_length, output_length, hash_ids");
  const auto timestamp = line.find("timestamp");
  if (timestamp == line.end() || !timestamp->is_number() || timestamp->get<double>() < 0 ||
      timestamp->get<double>() > latest_timestamp) {
    return bad_input("`timestamp` must be a number of milliseconds, and not negative");
  }
  TraceRequest request{.arrival = std::chrono::microseconds(std::llround(timestamp->get<double>() * 1000))};
  request.prompt_tokens = TROUPE_TRY(length(line, "input_length", 1));
  const int32_t reply_tokens = TROUPE_TRY(length(line, "output_length", 0));
  request.reply_tokens = std::max(1, reply_tokens);

  const auto hashes = line.find("hash_ids");
  if (hashes == line.end() || !hashes->is_array() || !std::ranges::all_of(*hashes, &json::is_number_integer)) {
    return bad_input("`hash_ids` must be a list of whole numbers");
  }
  const int32_t needed = divide_up(request.prompt_tokens, tokens_per_hash);
  if (std::ssize(*hashes) != needed) {
    return bad_input("`hash_ids` has ", hashes->size(), " ids, but ", request.prompt_tokens, " tokens need ", needed,
                     ", one for every ", tokens_per_hash);
  }
  for (const json& hash : *hashes) request.hashes.push_back(hash.get<uint64_t>());
  return request;
}

}  // namespace

Result<Trace> read_trace(const std::filesystem::path& path) {
  const std::string source = path.string();
  std::ifstream file(path);
  if (!file) return not_found("cannot open ", source, ": ", std::strerror(errno));
  Trace trace;
  std::string line;
  for (size_t number = 1; std::getline(file, line); ++number) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    auto request = parse_request(line);
    if (!request) return request.error().within(concat(source, ":", number));
    trace.push_back(std::move(*request));
  }
  if (file.bad()) return bad_input("cannot read ", source, ": ", std::strerror(errno));
  if (trace.empty()) return bad_input(source, " holds no requests");
  std::ranges::stable_sort(trace, {}, &TraceRequest::arrival);
  const Duration first = trace.front().arrival;
  for (TraceRequest& request : trace) request.arrival -= first;
  return trace;
}

std::vector<TokenId> make_prompt(const TraceRequest& request, TokenId lowest, TokenId end) {
  std::vector<TokenId> tokens(request.prompt_tokens);
  for (size_t first = 0; first < tokens.size(); first += tokens_per_hash) {
    Random random(Random(request.hashes[first / tokens_per_hash]).next());
    const size_t last = std::min(tokens.size(), first + tokens_per_hash);
    for (size_t i = first; i < last; ++i) tokens[i] = lowest + random.below(end - lowest);
  }
  return tokens;
}

}  // namespace troupe::sim
