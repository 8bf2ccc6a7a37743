#pragma once

#include <cstdint>

#include "api/field.hpp"
#include "api/generation.hpp"
#include "api/http/message.hpp"

namespace troupe::openai {

// Prompts times `n`.
inline constexpr int32_t max_choices = 128;

// The fields that chat and completions share: sampling, `n`, `stop`, `ignore_eos`, the cache's salt and affinity.
Result<GenerationRequest> read_options(const Field& body, const HttpRequest& http, int32_t vocab_size);

}  // namespace troupe::openai
