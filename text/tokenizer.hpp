// A Tokenizer gives the ids that Hugging Face's `tokenizers` gives for the same tokenizer.json, or that `tiktoken`
// gives for Kimi's tiktoken.model, in near-linear time on any text. Its const methods are thread-safe, and copies share
// their tables. Character classes and normal forms follow this system's PCRE2 and utf8proc, so ids can differ around
// characters that Unicode added lately.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/ids.hpp"
#include "text/prompt_text.hpp"

namespace troupe {

namespace bpe {
struct TokenizerFile;
class PassageCache;
}  // namespace bpe

struct TokenizerSource;

struct EncodeOptions {
  bool add_special_tokens = false;  // the post-processor's, such as BOS
  // A longer text is bad_input coded "context_length_exceeded", found without encoding the rest.
  size_t max_tokens = SIZE_MAX;
  // If not empty, what lies between added tokens is remembered, and reused by calls with the same scope alone.
  std::string cache_scope;
};

class Tokenizer {
 public:
  // Anything in the file that is not understood is an error that names it.
  static Result<Tokenizer> parse(const TokenizerSource& source);
  static Result<Tokenizer> load(const std::filesystem::path& tokenizer_json);
  static Result<Tokenizer> load_folder(const std::filesystem::path& folder);

  // A control token, or an added one of the form <|name|>, is recognised only where none of its bytes came from the
  // request. Other added tokens match anywhere. Text that is not UTF-8 is bad_input.
  Result<std::vector<TokenId>> encode(const PromptText& prompt, const EncodeOptions& options = {}) const;
  // Control tokens match anywhere.
  Result<std::vector<TokenId>> encode(std::string_view text, const EncodeOptions& options = {}) const;

  // Raw bytes, maybe part of a character. Empty for an id with no token, as models pad their vocabularies.
  std::string_view token_bytes(TokenId id) const;
  bool is_control(TokenId id) const;
  // `token` is spelt as in tokenizer.json.
  std::optional<TokenId> find(std::string_view token) const;
  // The token that ends a turn, for Kimi, whose configs do not name it.
  std::optional<TokenId> end_of_turn() const;
  // SentencePiece-style decoders drop the first space of a text.
  bool strips_leading_space() const;
  // Keeps control tokens. The result is valid UTF-8.
  std::string decode(std::span<const TokenId> ids) const;
  // One more than the highest id.
  int32_t size() const;

 private:
  explicit Tokenizer(bpe::TokenizerFile file);

  std::shared_ptr<const bpe::TokenizerFile> file_;
  std::shared_ptr<bpe::PassageCache> passages_;
};

// Whether every id that both know stands for the same bytes, as a draft model's must.
Status check_same_tokens(const Tokenizer& draft, const Tokenizer& target);

}  // namespace troupe
