#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "api/reply_format.hpp"
#include "api/served_model.hpp"

namespace troupe::openai {

struct ReplyStyle {
  std::string id;
  std::shared_ptr<const ServedModel> model;
  int32_t choices = 1;
  bool logprobs = false;
  bool include_usage = false;  // in a stream; a whole reply always has it
};

std::unique_ptr<ReplyFormat> chat_format(ReplyStyle style);
// `echoes` is empty, or has the text of each prompt.
std::unique_ptr<ReplyFormat> completion_format(ReplyStyle style, std::vector<std::string> echoes);

}  // namespace troupe::openai
