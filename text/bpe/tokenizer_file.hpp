// Everything that a tokenizer.json says. A setting that could change the ids is either honoured or refused by name.
// Truncation and padding are left to the caller, as transformers leaves them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "text/bpe/added_tokens.hpp"
#include "text/bpe/decoder.hpp"
#include "text/bpe/normalizer.hpp"
#include "text/bpe/pre_tokenizer.hpp"
#include "text/bpe/vocabulary.hpp"
#include "text/tokenizer_source.hpp"

namespace troupe::bpe {

struct TokenizerFile {
  // `special` makes it a control token.
  Status add_whole_token(AddedToken token, bool special);

  Decoder decoder;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Vocabulary vocabulary;
  std::map<std::string, TokenId, std::less<>> added_ids;
  AddedTokenFinder added_before_normalizing;
  AddedTokenFinder added_after_normalizing;
  std::vector<TokenId> opening_ids;  // what the post-processor puts around a text
  std::vector<TokenId> closing_ids;
  std::optional<TokenId> end_of_turn;
};

Result<TokenizerFile> read_tokenizer_file(const TokenizerSource::File& source);

}  // namespace troupe::bpe
