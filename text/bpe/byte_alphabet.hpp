// Byte-level vocabularies spell each of the 256 bytes as one printable character, as GPT-2 did.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe::bpe {

std::string to_byte_alphabet(std::string_view bytes);
// Nothing if a character is outside the alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view spelling);

}  // namespace troupe::bpe
