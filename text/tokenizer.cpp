#include "text/tokenizer.hpp"

#include <algorithm>
#include <array>

#include "base/units.hpp"
#include "text/bpe/passage_cache.hpp"
#include "text/bpe/tiktoken_file.hpp"
#include "text/bpe/tokenizer_file.hpp"
#include "text/utf8_stream.hpp"

namespace troupe {
namespace {

// About 150 conversations of 100,000 tokens.
constexpr size_t passage_cache_bytes = 128 * MiB;
// A shorter one is as quick to encode as to look up.
constexpr size_t shortest_cached_passage = 32;

// Encodes one text, and gives up once it is `margin` tokens over the limit.
class Encoder {
 public:
  Encoder(const bpe::TokenizerFile& file, bpe::PassageCache* cache, const EncodeOptions& options, size_t margin)
      : file_(file),
        cache_(cache),
        options_(options),
        margin_(margin),
        merger_(file.vocabulary.merges()),
        split_into_words_(file.pre_tokenizer.feeding([this](bpe::Piece word) { return add_word(word.text); })) {}

  Result<std::vector<TokenId>> encode(bpe::PromptView prompt) && {
    if (!is_valid_utf8(prompt.text)) return bad_input("the text is not valid UTF-8");
    if (options_.add_special_tokens) TROUPE_TRY(add_ids(file_.opening_ids));
    TROUPE_TRY(add_around_tokens(prompt, file_.added_before_normalizing, [&](ByteRange part) {
      PromptText text;
      prompt.append_to(text, part);
      return add_passage(std::move(text), part.begin == 0);
    }));
    if (options_.add_special_tokens) TROUPE_TRY(add_ids(file_.closing_ids));
    return std::move(ids_);
  }

 private:
  // Adds the tokens that `finder` knows, and gives the parts between them to `add_part`.
  Status add_around_tokens(bpe::PromptView prompt, const bpe::AddedTokenFinder& finder,
                           const std::function<Status(ByteRange)>& add_part) {
    size_t done = 0;
    while (const auto match = finder.find(prompt, done)) {
      if (match->range.begin > done) TROUPE_TRY(add_part({done, match->range.begin}));
      TROUPE_TRY(add_ids({&match->id, 1}));
      done = match->range.end;
    }
    return done < prompt.text.size() ? add_part({done, prompt.text.size()}) : Status();
  }

  // A passage's ids depend on nothing around it.
  Status add_passage(PromptText text, bool starts_input) {
    if (cache_ == nullptr || text.text.size() < shortest_cached_passage) {
      return add_unnormalized(std::move(text), starts_input);
    }
    std::string key = key_of(text, starts_input);
    if (cache_->find(key, ids_)) return check_length();
    const size_t before = ids_.size();
    TROUPE_TRY(add_unnormalized(std::move(text), starts_input));
    cache_->add(std::move(key), std::span(ids_).subspan(before));
    return {};
  }

  // All that the ids depend on, and the scope.
  std::string key_of(const PromptText& text, bool starts_input) const {
    const std::array<size_t, 3> head{options_.cache_scope.size(), text.from_request.size(), starts_input ? 1U : 0U};
    const std::span ranges(text.from_request);
    std::string key;
    key.reserve(sizeof head + ranges.size_bytes() + options_.cache_scope.size() + text.text.size());
    key.append(reinterpret_cast<const char*>(head.data()), sizeof head);
    key.append(reinterpret_cast<const char*>(ranges.data()), ranges.size_bytes());
    key.append(options_.cache_scope).append(text.text);
    return key;
  }

  Status add_unnormalized(PromptText text, bool starts_input) {
    const PromptText normal = TROUPE_TRY(file_.normalizer.normalize(std::move(text)));
    return add_around_tokens(normal, file_.added_after_normalizing, [&](ByteRange part) {
      const std::string_view piece = std::string_view(normal.text).substr(part.begin, part.end - part.begin);
      return split_into_words_({piece, starts_input && part.begin == 0});
    });
  }

  Status add_word(std::string_view word) {
    file_.vocabulary.encode(word, merger_, ids_);
    return check_length();
  }

  Status add_ids(std::span<const TokenId> ids) {
    ids_.insert(ids_.end(), ids.begin(), ids.end());
    return check_length();
  }

  Status check_length() const {
    if (ids_.size() <= options_.max_tokens + margin_) return {};
    return bad_input("the prompt is longer than the limit of ", options_.max_tokens, " tokens")
        .coded("context_length_exceeded");
  }

  const bpe::TokenizerFile& file_;
  bpe::PassageCache* cache_;
  const EncodeOptions& options_;
  size_t margin_;
  bpe::WordMerger merger_;
  bpe::PieceSink split_into_words_;
  std::vector<TokenId> ids_;
};

// A normalizer reads a whole text, and a whole text can be one word. So a text that looks far too long is tried on
// growing prefixes, and refusing it costs what the limit does, however long it is.
Result<std::vector<TokenId>> encode_within_limit(const bpe::TokenizerFile& file, bpe::PassageCache& cache,
                                                 bpe::PromptView prompt, const EncodeOptions& options) {
  // What follows a prefix changes only its last few tokens.
  constexpr size_t unsettled_tokens = 1024;
  constexpr size_t usual_token_bytes = 4;
  const size_t first_length = usual_token_bytes * (std::min(options.max_tokens, prompt.text.size()) + unsettled_tokens);
  for (size_t length = first_length; length <= prompt.text.size() / 2; length *= 2) {
    while (length < prompt.text.size() && continues_character(prompt.text[length])) ++length;
    bpe::PromptView prefix = prompt;
    prefix.text = prompt.text.substr(0, length);
    TROUPE_TRY(Encoder(file, nullptr, options, unsettled_tokens).encode(prefix));
  }
  return Encoder(file, options.cache_scope.empty() ? nullptr : &cache, options, 0).encode(prompt);
}

}  // namespace

Tokenizer::Tokenizer(bpe::TokenizerFile file)
    : file_(std::make_shared<const bpe::TokenizerFile>(std::move(file))),
      passages_(std::make_shared<bpe::PassageCache>(passage_cache_bytes)) {}

Result<Tokenizer> Tokenizer::parse(const TokenizerSource& source) {
  if (!source.tiktoken_config) return Tokenizer(TROUPE_TRY(bpe::read_tokenizer_file(source.tokens)));
  return Tokenizer(TROUPE_TRY(bpe::read_tiktoken_files(source.tokens, *source.tiktoken_config)));
}

Result<Tokenizer> Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  return parse({TROUPE_TRY(TokenizerSource::File::read(tokenizer_json))});
}

Result<Tokenizer> Tokenizer::load_folder(const std::filesystem::path& folder) {
  return parse(TROUPE_TRY(TokenizerSource::read_folder(folder)));
}

Result<std::vector<TokenId>> Tokenizer::encode(const PromptText& prompt, const EncodeOptions& options) const {
  return encode_within_limit(*file_, *passages_, prompt, options);
}

Result<std::vector<TokenId>> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return encode_within_limit(*file_, *passages_, bpe::PromptView(text), options);
}

std::string_view Tokenizer::token_bytes(TokenId id) const {
  return file_->decoder.bytes(id);
}

bool Tokenizer::is_control(TokenId id) const {
  return file_->vocabulary.is_control(id);
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  const auto added = file_->added_ids.find(token);
  return added != file_->added_ids.end() ? added->second : file_->vocabulary.find(token);
}

std::optional<TokenId> Tokenizer::end_of_turn() const {
  return file_->end_of_turn;
}

bool Tokenizer::strips_leading_space() const {
  return file_->decoder.strips_leading_space();
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  return file_->decoder.decode(ids);
}

int32_t Tokenizer::size() const {
  return file_->decoder.size();
}

Status check_same_tokens(const Tokenizer& draft, const Tokenizer& target) {
  for (TokenId id = 0; id < std::min(draft.size(), target.size()); ++id) {
    if (draft.token_bytes(id) == target.token_bytes(id)) continue;
    return bad_input("the draft model has another tokenizer than the model: they differ first at token ", id,
                     "; choose a smaller model of the same family");
  }
  return {};
}

}  // namespace troupe
