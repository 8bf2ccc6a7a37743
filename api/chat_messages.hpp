#pragma once

#include <cstddef>

#include "api/field.hpp"
#include "base/error.hpp"

namespace troupe {

// Of a field that holds one word, such as a part's `type`, which an error may quote.
inline constexpr size_t max_word_bytes = 64;

// A chat's messages as templates expect them.
Result<Json> read_chat_messages(const Field& body);

// Gives calls the arguments that were sent as text. `messages` are what read_chat_messages made of `given`.
void restore_argument_text(const Field& given, Json& messages);

}  // namespace troupe
