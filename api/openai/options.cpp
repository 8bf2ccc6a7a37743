#include "api/openai/options.hpp"

#include <algorithm>
#include <charconv>

#include "text/utf8_stream.hpp"

namespace troupe::openai {
namespace {

constexpr size_t max_stop_strings = 64;
constexpr size_t max_stop_bytes = 1024;
constexpr size_t max_key_bytes = 1024;
constexpr size_t max_biased_tokens = 4096;
// Dividing logits by less could overflow, and would choose the same token.
constexpr float least_temperature = 1e-5F;

Result<float> read_float(const Field& field, double min, double max, float fallback) {
  return static_cast<float>(TROUPE_TRY(field.number(min, max, fallback)));
}

Result<std::vector<LogitBias>> read_logit_bias(const Field& field, int32_t vocab_size) {
  std::vector<LogitBias> biases;
  const auto members = TROUPE_TRY(field.members(max_biased_tokens));
  for (const auto& [key, bias] : members) {
    TokenId token = -1;
    std::from_chars(key.data(), key.data() + key.size(), token);
    if (token < 0 || token >= vocab_size || key != std::to_string(token)) {
      return bias.invalid(concat("must have a token id from 0 to ", vocab_size - 1, " as its key"));
    }
    biases.push_back({token, static_cast<float>(TROUPE_TRY(bias.number(-100, 100)))});
  }
  return biases;
}

Result<SamplingParams> read_sampling(const Field& body, int32_t vocab_size) {
  SamplingParams params;
  params.temperature = TROUPE_TRY(read_float(body["temperature"], 0, 2, params.temperature));
  if (params.temperature < least_temperature) params.temperature = 0;
  params.top_p = TROUPE_TRY(read_float(body["top_p"], 0, 1, params.top_p));
  const int64_t top_k = TROUPE_TRY(body["top_k"].integer(-1, INT64_MAX, 0));
  params.top_k = top_k > 0 && top_k < vocab_size ? static_cast<int32_t>(top_k) : 0;
  params.min_p = TROUPE_TRY(read_float(body["min_p"], 0, 1, params.min_p));
  params.presence_penalty = TROUPE_TRY(read_float(body["presence_penalty"], -2, 2, params.presence_penalty));
  params.frequency_penalty = TROUPE_TRY(read_float(body["frequency_penalty"], -2, 2, params.frequency_penalty));
  params.repetition_penalty = TROUPE_TRY(read_float(body["repetition_penalty"], 0.01, 100, params.repetition_penalty));
  params.logit_bias = TROUPE_TRY(read_logit_bias(body["logit_bias"], vocab_size));
  params.seed = random_u64();
  if (body["seed"]) params.seed = TROUPE_TRY(body["seed"].integer_bits());
  return params;
}

Result<std::vector<std::string>> read_stop(const Field& field) {
  if (field && !field.is_text() && !field.is_list()) return field.invalid("must be a string or a list of strings");
  size_t count = 1;
  if (!field.is_text()) count = TROUPE_TRY(field.size(max_stop_strings));
  std::vector<std::string> stop;
  for (size_t index = 0; index < count; ++index) {
    const Field item = field.is_text() ? field : field.at(index);
    const std::string_view text = TROUPE_TRY(item.text({}, max_stop_bytes));
    if (!text.empty()) stop.emplace_back(text);
  }
  return stop;
}

Result<std::string> read_affinity_key(const Field& body, const HttpRequest& http) {
  for (const char* name : {"x-session-affinity", "x-session-id", "x-claude-code-session-id"}) {
    const std::string_view key = http.header(name);
    if (key.size() > max_key_bytes) return bad_input("the ", name, " header is over ", max_key_bytes, " bytes long");
    if (!key.empty()) return to_valid_utf8(key);
  }
  const Field field = body["prompt_cache_key"] ? body["prompt_cache_key"] : body["promptCacheKey"];
  return std::string(TROUPE_TRY(field.text("", max_key_bytes)));
}

}  // namespace

Result<GenerationRequest> read_options(const Field& body, const HttpRequest& http, int32_t vocab_size) {
  GenerationRequest request;
  request.choices_per_prompt = static_cast<int32_t>(TROUPE_TRY(body["n"].integer(1, max_choices, 1)));
  request.sampling = TROUPE_TRY(read_sampling(body, vocab_size));
  request.ignore_eos = TROUPE_TRY(body["ignore_eos"].boolean(false));
  request.stop = TROUPE_TRY(read_stop(body["stop"]));
  request.cache_salt = TROUPE_TRY(body["cache_salt"].text("", max_key_bytes));
  request.affinity_key = TROUPE_TRY(read_affinity_key(body, http));
  return request;
}

}  // namespace troupe::openai
