#pragma once

// Requests in OpenAI's API, as far as all compatible servers take them.

#include <cstdint>
#include <string>
#include <string_view>

#include "text/json_parser.hpp"

namespace troupe::bench {

enum class Api : uint8_t { chat, completions };

struct RequestStyle {
  Api api = Api::chat;
  std::string model;
  std::string extra_body = "{}";  // a JSON merge patch, checked by check_extra_body
};

std::string path_of(Api api);
Status check_extra_body(std::string_view text);
// `turn` is what Session::next_turn gave.
std::string request_body(const RequestStyle& style, Json turn, int32_t reply_tokens, uint32_t seed);

}  // namespace troupe::bench
