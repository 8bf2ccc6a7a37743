#include "text/bpe/tiktoken_file.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "text/bpe/byte_alphabet.hpp"

namespace troupe::bpe {
namespace {

using Json = nlohmann::json;

// They follow the ranked tokens.
constexpr TokenId added_tokens = 256;

std::string kimi_pattern() {
  // PCRE2 has no class intersection, so "these letters and marks, but not Han" is written as all that it leaves out.
  constexpr std::string_view upper = R"([^\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Han}])";
  constexpr std::string_view lower = R"([^\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Han}])";
  constexpr std::string_view lead = R"(|[^\r\n\p{L}\p{N}]?)";
  constexpr std::string_view contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?";
  return concat(R"(\p{Han}+)", lead, upper, "*", lower, "+", contraction, lead, upper, "+", lower, "*", contraction,
                R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

// Empty if it is not base64.
std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int length =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  bytes.resize(std::max<int64_t>(length - std::ranges::count(text, '='), 0));
  return bytes;
}

// In the byte alphabet, by rank.
Result<std::vector<std::string>> read_spellings(const TokenizerSource::File& ranks) {
  std::istringstream stream(ranks.bytes);
  std::vector<std::string> spellings;
  for (std::string encoded; stream >> encoded;) {
    const std::string bytes = from_base64(encoded);
    size_t rank = 0;
    if (!(stream >> rank) || rank != spellings.size() || bytes.empty()) {
      return bad_input(ranks.path.string(), ": line ", spellings.size() + 1,
                       " is not a token in base64 and the next rank");
    }
    spellings.push_back(to_byte_alphabet(bytes));
  }
  return spellings;
}

Status add_ranked_tokens(TokenizerFile& file, const std::vector<std::string>& spellings) {
  file.vocabulary.reserve(spellings.size(), 3 * spellings.size());
  for (TokenId id = 0; id < std::ssize(spellings); ++id) {
    file.vocabulary.add_token(spellings[id], id);
    file.decoder.add_token(spellings[id], id);
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (!file.vocabulary.find(to_byte_alphabet(std::string(1, static_cast<char>(byte))))) {
      return bad_input("the byte ", byte, " has no token");
    }
  }
  for (TokenId id = 0; id < std::ssize(spellings); ++id) file.vocabulary.add_merges_into(spellings[id], id);
  file.vocabulary.set_rules({.ignore_merges = true});
  return {};
}

Status add_named_tokens(TokenizerFile& file, const Json& config) {
  if (config.value("tokenizer_class", "") != "TikTokenTokenizer") {
    return unsupported("tiktoken.model is supported only with Kimi's tokenizer_class, TikTokenTokenizer");
  }
  const Json& named = config.at("added_tokens_decoder");
  const TokenId first = file.decoder.size();
  for (TokenId id = first; id < first + added_tokens; ++id) {
    const Json entry = named.value(std::to_string(id), Json::object());
    const std::string content = entry.value("content", concat("<|reserved_token_", id, "|>"));
    TROUPE_TRY(file.add_whole_token({.id = id, .content = content}, entry.value("special", entry.empty())));
  }
  if (const auto end = file.added_ids.find("<|im_end|>"); end != file.added_ids.end()) file.end_of_turn = end->second;
  return {};
}

}  // namespace

Result<TokenizerFile> read_tiktoken_files(const TokenizerSource::File& ranks, const TokenizerSource::File& config) {
  TokenizerFile file{Decoder({.byte_alphabet = true})};
  Pattern pattern = TROUPE_TRY(Pattern::regex(kimi_pattern()));
  file.pre_tokenizer.steps.emplace_back(PreTokenizer::Split{std::move(pattern)});
  file.pre_tokenizer.steps.emplace_back(PreTokenizer::ToByteAlphabet{});
  const std::vector<std::string> spellings = TROUPE_TRY(read_spellings(ranks));
  if (const Status added = add_ranked_tokens(file, spellings); !added) return added.error().within(ranks.path.string());

  try {
    if (const Status added = add_named_tokens(file, Json::parse(config.bytes)); !added) {
      return added.error().within(config.path.string());
    }
  } catch (const std::exception& error) {
    return bad_input(config.path.string(), ": ", error.what());
  }
  return file;
}

}  // namespace troupe::bpe
