// Kimi's tokenizer: a tiktoken.model, which lists each token's bytes and rank, and the tokenizer_config.json beside it,
// which names the added tokens. The split pattern is in neither file, but in Moonshot's tokenization_kimi.py.
#pragma once

#include "base/error.hpp"
#include "text/bpe/tokenizer_file.hpp"

namespace troupe::bpe {

Result<TokenizerFile> read_tiktoken_files(const TokenizerSource::File& ranks, const TokenizerSource::File& config);

}  // namespace troupe::bpe
