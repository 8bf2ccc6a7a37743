#include "actors/process/model_folder.hpp"

#include "actors/wire.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/draft_head_reader.hpp"
#include "model/files/fingerprint.hpp"
#include "text/chat_template.hpp"
#include "text/tokenizer.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

Result<ModelFolder> read_files(const fs::path& path, const Precision& precision, const fs::path& head_folder) {
  ModelConfig config = TROUPE_TRY(read_model_config(path));
  config.precision = precision;
  Checkpoint checkpoint = TROUPE_TRY(Checkpoint::open(path));
  TROUPE_TRY(checkpoint.check(config));
  if (!head_folder.empty()) TROUPE_TRY(add_draft_head(head_folder, config, checkpoint));
  TokenizerSource tokenizer = TROUPE_TRY(TokenizerSource::read_folder(path));
  return ModelFolder{path, std::move(config), std::move(tokenizer), std::move(checkpoint)};
}

Result<Packet<msg::ModelIdentity>> identify(const ModelFolder& folder) {
  const Digest weights = TROUPE_TRY(weights_fingerprint(folder.checkpoint));
  const auto& [tokens, tiktoken_config] = folder.tokenizer;
  const Digest tokenizer_sum = sha256(tokens.bytes + (tiktoken_config ? tiktoken_config->bytes : ""));
  return Packet<msg::ModelIdentity>::make([&](msg::ModelIdentity::Builder out) {
    out.setWeights(wire::data(weights));
    out.setMaths(describe_maths(folder.config));
    out.setTokenizer(wire::data(tokenizer_sum));
    out.setEndTokens(wire::array(folder.config.end_tokens));
  });
}

Status check_same(const ModelFolder& folder, msg::ModelIdentity::Reader cluster) {
  const auto own = *folder.identity;
  const auto refused = [&](const std::string& field, const auto&... detail) {
    return bad_input("refused at joining: ", field, " in ", folder.path.string(), " and on the first node differ",
                     detail...);
  };
  const auto brief = [](capnp::Data::Reader sum) { return to_hex(wire::to_digest(sum)).substr(0, 12); };
  if (own.getWeights() != cluster.getWeights()) {
    return refused(folder.config.draft_head ? "the weights, or the draft head's," : "the weights", " (fingerprint ",
                   brief(own.getWeights()), ", not ", brief(cluster.getWeights()), ")");
  }
  if (own.getMaths() != cluster.getMaths()) return refused("the values of config.json, or quantize or kv_type,");
  if (own.getTokenizer() != cluster.getTokenizer()) {
    return refused("the contents of " + folder.tokenizer.tokens.path.filename().string());
  }
  if (folder.config.end_tokens != wire::to_vector<TokenId>(cluster.getEndTokens())) return refused("the end tokens");
  return {};
}

}  // namespace

Result<ModelFolder> ModelFolder::open(const fs::path& path, const Precision& precision, const fs::path& head_folder) {
  ModelFolder folder = TROUPE_TRY(read_files(path, precision, head_folder));
  const Tokenizer tokenizer = TROUPE_TRY(Tokenizer::parse(folder.tokenizer));
  if (const auto end_token = TROUPE_TRY(read_end_token(path))) {
    if (const auto id = tokenizer.find(*end_token)) folder.config.end_tokens.push_back(*id);
  }
  if (const auto id = tokenizer.end_of_turn()) folder.config.end_tokens.push_back(*id);
  folder.identity = TROUPE_TRY(identify(folder));
  return folder;
}

Result<ModelFolder> ModelFolder::open(msg::Launch::Reader launch) {
  const Precision precision{static_cast<Quantize>(launch.getQuantize()), static_cast<KvType>(launch.getKvType())};
  ModelFolder folder =
      TROUPE_TRY(read_files(launch.getModelFolder().cStr(), precision, launch.getDraftHeadFolder().cStr()));
  folder.config.end_tokens = wire::to_vector<TokenId>(launch.getEndTokens());
  folder.identity = TROUPE_TRY(identify(folder));
  TROUPE_TRY(check_same(folder, launch.getIdentity()));
  return folder;
}

Digest ModelFolder::key() const {
  return model_key(wire::to_digest((*identity).getWeights()), (*identity).getMaths().cStr());
}

}  // namespace troupe
