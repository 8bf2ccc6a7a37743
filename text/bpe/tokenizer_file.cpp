#include "text/bpe/tokenizer_file.hpp"

#include <nlohmann/json.hpp>

namespace troupe::bpe {
namespace {

using Json = nlohmann::json;
using Split = PreTokenizer::Split;

// Far above any real vocabulary. Tables are indexed by id.
constexpr int64_t id_limit = 1 << 22;
constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

const std::string& text_of(const Json& value) {
  return value.get_ref<const std::string&>();
}

// Null when absent.
const Json& member(const Json& object, const char* key) {
  static const Json absent;
  return object.contains(key) ? object[key] : absent;
}

bool flag(const Json& object, const char* key, bool otherwise = false) {
  return member(object, key).is_null() ? otherwise : object[key].get<bool>();
}

Result<TokenId> read_id(const Json& value) {
  const auto id = value.get<int64_t>();
  if (id < 0 || id >= id_limit) return bad_input("the token id ", id, " is out of range");
  return static_cast<TokenId>(id);
}

// The steps of one stage in order, with each Sequence opened up.
std::vector<const Json*> steps_of(const Json& stage, const char* list_key) {
  std::vector<const Json*> steps;
  std::vector<const Json*> waiting;
  if (!stage.is_null()) waiting.push_back(&stage);
  while (!waiting.empty()) {
    const Json* step = waiting.back();
    waiting.pop_back();
    if (text_of(step->at("type")) == "Sequence") {
      const Json& list = step->at(list_key);
      for (size_t i = list.size(); i > 0; --i) waiting.push_back(&list.at(i - 1));
    } else {
      steps.push_back(step);
    }
  }
  return steps;
}

Result<Pattern> read_pattern(const Json& step) {
  const Json& pattern = step.at("pattern");
  if (pattern.contains("Regex")) return Pattern::regex(text_of(pattern["Regex"]));
  return Pattern::literal(text_of(pattern.at("String")));
}

Result<Normalizer::Step> read_normalizer_step(const Json& step) {
  const std::string& type = text_of(step.at("type"));
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return Normalizer::UnicodeForm{.compose = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
  }
  if (type == "Prepend") return Normalizer::Prepend{text_of(step.at("prepend"))};
  if (type != "Replace") return unsupported("the normalizer ", type, " is not supported");
  Pattern pattern = TROUPE_TRY(read_pattern(step));
  return Normalizer::Replace{std::move(pattern), text_of(step.at("content"))};
}

Result<Split::Behavior> read_behavior(const std::string& name) {
  if (name == "Isolated") return Split::Behavior::isolated;
  if (name == "Removed") return Split::Behavior::removed;
  if (name == "Contiguous") return Split::Behavior::contiguous;
  if (name == "MergedWithPrevious") return Split::Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Split::Behavior::merged_with_next;
  return unsupported("the split behavior ", name, " is not supported");
}

Result<std::string> read_prepend_scheme(const Json& metaspace) {
  if (!flag(metaspace, "add_prefix_space", true)) return "never";
  std::string scheme = metaspace.value("prepend_scheme", "always");
  if (scheme == "always" || scheme == "first" || scheme == "never") return scheme;
  return unsupported("the prepend_scheme ", scheme, " is not supported");
}

Status add_split(PreTokenizer& target, Result<Pattern> pattern, Split::Behavior behavior, bool invert = false) {
  if (!pattern) return pattern.error();
  target.steps.emplace_back(Split{std::move(*pattern), behavior, invert});
  return {};
}

Status add_metaspace(PreTokenizer& target, const Json& step) {
  const std::string& mark = text_of(step.at("replacement"));
  const std::string scheme = TROUPE_TRY(read_prepend_scheme(step));
  target.steps.emplace_back(PreTokenizer::MarkSpaces{mark});
  if (scheme != "never") target.steps.emplace_back(PreTokenizer::Prefix{mark, scheme == "first"});
  if (!flag(step, "split", true)) return {};
  return add_split(target, Pattern::literal(mark), Split::Behavior::merged_with_next);
}

Status add_pre_tokenizer_step(PreTokenizer& target, const Json& step) {
  const std::string& type = text_of(step.at("type"));
  if (type == "Metaspace") return add_metaspace(target, step);
  if (type == "Split") {
    const Split::Behavior behavior = TROUPE_TRY(read_behavior(text_of(step.at("behavior"))));
    return add_split(target, read_pattern(step), behavior, flag(step, "invert"));
  }
  if (type == "Digits") {
    const bool individual = flag(step, "individual_digits");
    return add_split(target, Pattern::regex(individual ? R"(\p{N})" : R"(\p{N}+)"), Split::Behavior::isolated);
  }
  if (type != "ByteLevel") return unsupported("the pre_tokenizer ", type, " is not supported");
  if (flag(step, "add_prefix_space")) target.steps.emplace_back(PreTokenizer::Prefix{" "});
  if (flag(step, "use_regex", true)) {
    TROUPE_TRY(add_split(target, Pattern::regex(gpt2_pattern), Split::Behavior::isolated));
  }
  target.steps.emplace_back(PreTokenizer::ToByteAlphabet{});
  return {};
}

// Takes ByteLevel or Metaspace alone, or any of Replace, ByteFallback, Fuse and Strip in that order.
Result<Decoder::Rules> read_decoder_rules(const Json& stage) {
  const auto steps = steps_of(stage, "decoders");
  if (steps.empty()) return unsupported("a tokenizer with no decoder is not supported");
  Decoder::Rules rules;
  std::string previous;
  for (const Json* step : steps) {
    const std::string& type = text_of(step->at("type"));
    if (type == "ByteLevel" && steps.size() == 1) {
      rules.byte_alphabet = true;
    } else if (type == "Metaspace" && steps.size() == 1) {
      rules.space_mark = text_of(step->at("replacement"));
      const std::string scheme = TROUPE_TRY(read_prepend_scheme(*step));
      if (scheme != "never") rules.leading_space = Decoder::LeadingSpace::dropped_from_first_token;
    } else if (type == "Replace" && previous.empty() && text_of(step->at("content")) == " ") {
      rules.space_mark = text_of(step->at("pattern").at("String"));
    } else if (type == "ByteFallback" && (previous.empty() || previous == "Replace")) {
      rules.byte_fallback = true;
    } else if (type == "Strip" && previous == "Fuse" && text_of(step->at("content")) == " " &&
               step->at("start").get<int>() == 1 && step->at("stop").get<int>() == 0) {
      rules.leading_space = Decoder::LeadingSpace::one_dropped;
    } else if (type != "Fuse") {
      return unsupported("the decoder ", type, " is not supported in this form or place");
    }
    previous = type;
  }
  return rules;
}

Status read_post_processor_step(TokenizerFile& file, const Json& step) {
  const std::string& type = text_of(step.at("type"));
  if (type == "ByteLevel") return {};  // it changes only offsets
  if (type != "TemplateProcessing") return unsupported("the post_processor ", type, " is not supported");
  std::vector<TokenId> opening;
  int texts = 0;
  for (const Json& piece : step.at("single")) {
    if (piece.contains("Sequence")) {
      ++texts;
      continue;
    }
    for (const Json& value : step.at("special_tokens").at(text_of(piece.at("SpecialToken").at("id"))).at("ids")) {
      const TokenId id = TROUPE_TRY(read_id(value));
      (texts == 0 ? opening : file.closing_ids).push_back(id);
    }
  }
  if (texts != 1) return unsupported("a post_processor template must hold the text once");
  file.opening_ids.insert(file.opening_ids.begin(), opening.begin(), opening.end());
  return {};
}

Status check_model(const Json& model) {
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") return unsupported("the tokenizer model ", type, " is not supported, only BPE");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member(model, key).is_null() && !text_of(model[key]).empty()) return unsupported(key, " is not supported");
  }
  if (!member(model, "dropout").is_null() && model["dropout"].get<double>() != 0) {
    return unsupported("dropout is not supported");
  }
  return {};
}

Status read_tokens(TokenizerFile& file, const Json& model) {
  file.vocabulary.reserve(model.at("vocab").size(), model.at("merges").size());
  for (const auto& [spelling, value] : model["vocab"].get_ref<const Json::object_t&>()) {
    const TokenId id = TROUPE_TRY(read_id(value));
    file.vocabulary.add_token(spelling, id);
    file.decoder.add_token(spelling, id);
  }
  return {};
}

// DeepSeek's R1 distills open each turn with such a token, and do not call it special.
bool is_barred_marker(std::string_view content) {
  return (content.starts_with("<|") && content.ends_with("|>")) ||
         (content.starts_with("<\uFF5C") && content.ends_with("\uFF5C>"));
}

// Hugging Face numbers these itself, whatever ids the file lists.
Status read_added_tokens(TokenizerFile& file, const Json& entries, TokenId next_id) {
  for (const Json& entry : entries) {
    AddedToken token{.content = text_of(entry.at("content")),
                     .normalized = flag(entry, "normalized"),
                     .single_word = flag(entry, "single_word"),
                     .strips_left = flag(entry, "lstrip"),
                     .strips_right = flag(entry, "rstrip")};
    if (token.content.empty()) continue;
    const auto earlier = file.added_ids.find(token.content);
    token.id =
        earlier != file.added_ids.end() ? earlier->second : file.vocabulary.find(token.content).value_or(next_id);
    if (token.id == next_id) ++next_id;
    TROUPE_TRY(file.add_whole_token(std::move(token), flag(entry, "special")));
  }
  return {};
}

// "left right" in older files, and ["left", "right"] in newer ones.
Status read_merge(Vocabulary& vocabulary, const Json& merge) {
  if (merge.is_array()) return vocabulary.add_merge(text_of(merge.at(0)), text_of(merge.at(1)));
  const std::string_view pair = text_of(merge);
  if (pair.starts_with("#version")) return {};
  const size_t space = pair.find(' ');
  if (space == std::string_view::npos) return bad_input("the merge '", pair, "' is not a pair");
  return vocabulary.add_merge(pair.substr(0, space), pair.substr(space + 1));
}

Status read_merges_and_rules(Vocabulary& vocabulary, const Json& model) {
  for (const Json& merge : model.at("merges")) TROUPE_TRY(read_merge(vocabulary, merge));
  Vocabulary::Rules rules{.fuse_unknown = flag(model, "fuse_unk"),
                          .byte_fallback = flag(model, "byte_fallback"),
                          .ignore_merges = flag(model, "ignore_merges")};
  // Some byte-level files name an unknown token that they neither have nor need.
  if (const Json& name = member(model, "unk_token"); !name.is_null()) rules.unknown = vocabulary.find(text_of(name));
  vocabulary.set_rules(rules);
  return {};
}

// `section` follows the part being read, for the caller to name when the JSON library throws.
Result<TokenizerFile> read_sections(const Json& root, const char*& section) {
  const auto open = [&](const char* name) -> const Json& { return member(root, section = name); };
  if (!open("model").is_object()) return bad_input("it has no model");
  TROUPE_TRY(check_model(open("model")));
  Decoder::Rules decoder_rules = TROUPE_TRY(read_decoder_rules(open("decoder")));
  TokenizerFile file{Decoder(std::move(decoder_rules))};
  for (const Json* step : steps_of(open("normalizer"), "normalizers")) {
    file.normalizer.steps.push_back(TROUPE_TRY(read_normalizer_step(*step)));
  }
  for (const Json* step : steps_of(open("pre_tokenizer"), "pretokenizers")) {
    TROUPE_TRY(add_pre_tokenizer_step(file.pre_tokenizer, *step));
  }
  for (const Json* step : steps_of(open("post_processor"), "processors")) {
    TROUPE_TRY(read_post_processor_step(file, *step));
  }
  TROUPE_TRY(read_tokens(file, open("model")));
  TROUPE_TRY(read_added_tokens(file, open("added_tokens"), static_cast<TokenId>(root["model"]["vocab"].size())));
  TROUPE_TRY(read_merges_and_rules(file.vocabulary, open("model")));
  return file;
}

}  // namespace

Status TokenizerFile::add_whole_token(AddedToken token, bool special) {
  added_ids.emplace(token.content, token.id);
  token.template_only = special || is_barred_marker(token.content);
  if (special) vocabulary.mark_control(token.id);
  if (token.normalized) token.content = TROUPE_TRY(normalizer.normalize({token.content})).text;
  decoder.add_token(token.content, token.id);
  AddedTokenFinder& finder = token.normalized ? added_after_normalizing : added_before_normalizing;
  finder.add(std::move(token));
  return {};
}

Result<TokenizerFile> read_tokenizer_file(const TokenizerSource::File& source) {
  const char* section = "not valid JSON";
  try {
    auto file = read_sections(Json::parse(source.bytes), section);
    if (!file) return file.error().within(source.path.string());
    return file;
  } catch (const Json::exception& error) {
    return bad_input(source.path.string(), ": ", section, ": ", error.what());
  }
}

}  // namespace troupe::bpe
