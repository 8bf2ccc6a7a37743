#include "model/files/random_checkpoint.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <random>

#include "model/files/checksum.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/file_io.hpp"
#include "model/files/safetensors.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using Shard = std::vector<TensorSpec>;

// Values are uniform around `mean`.
struct Spread {
  float mean = 0;
  float deviation = 0;
};

Spread spread_of(const TensorSpec& spec) {
  const auto is = [&](std::string_view part) { return spec.name.find(part) != std::string::npos; };
  // Attention must be neither flat, which makes all positions alike, nor so sharp that it ignores most of the KV.
  constexpr float query_gain = 3;
  // Large enough that a token is not lost under what attention adds to every position alike.
  constexpr float embedding_deviation = 0.5F;
  constexpr float logit_deviation = 2;
  const float unit_gain = 1 / std::sqrt(static_cast<float>(spec.shape.back()));
  if (is(".bias")) return {0, 0.1F};
  if (is("embed_tokens") || is("lm_head")) return {0, embedding_deviation};
  // Mixed signs keep a tied head from favouring the token that it has just read.
  if (is("model.norm")) return {0, logit_deviation / embedding_deviation * unit_gain};
  if (is("q_norm")) return {query_gain, 0.2F};
  if (is("norm")) return {1, 0.1F};
  if (is("q_proj")) return {0, query_gain * unit_gain};
  // A value is one of many in an average, and must still be able to change the reply.
  if (is("v_proj")) return {0, 1.5F * unit_gain};
  // Attention averages, so without a strong MLP deep models would give one answer to every prompt.
  if (is("down_proj")) return {0, 2 * unit_gain};
  return {0, unit_gain};
}

// Rounds towards zero, and flushes what is too small to be normal. No weight is too large.
uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const int32_t exponent = static_cast<int32_t>(bits >> 23 & 0xff) - 127 + 15;
  return exponent <= 0 ? 0 : (bits >> 16 & 0x8000) | exponent << 10 | (bits >> 13 & 0x3ff);
}

void store(float value, DType dtype, char* place) {
  const uint32_t bits = dtype == DType::f16 ? to_f16(value) : std::bit_cast<uint32_t>(value);
  if (dtype == DType::f32) {
    std::memcpy(place, &bits, sizeof bits);
  } else {
    const auto half = static_cast<uint16_t>(dtype == DType::bf16 ? bits >> 16 : bits);
    std::memcpy(place, &half, sizeof half);
  }
}

Status write_tensor(const OpenFile& file, uint64_t offset, const TensorSpec& spec,
                    const RandomCheckpointOptions& options) {
  const Digest key = sha256_of_text(concat(options.seed, " ", spec.name));
  std::seed_seq seeds(key.begin(), key.end());
  // The standard fixes this engine's output, but not that of its distributions.
  std::mt19937_64 random(seeds);
  const Spread spread = spread_of(spec);
  const float step = spread.deviation * std::sqrt(3.0F) * 0x1p-63F;
  const uint64_t bytes = tensor_bytes(spec.shape, options.dtype);
  std::string chunk;
  for (uint64_t written = 0; written < bytes; written += chunk.size()) {
    chunk.resize(std::min(bytes - written, MiB));
    for (size_t at = 0; at < chunk.size(); at += dtype_bytes(options.dtype)) {
      store(spread.mean + step * static_cast<float>(static_cast<int64_t>(random())), options.dtype, &chunk[at]);
    }
    TROUPE_TRY(file.write_at(offset + written, chunk));
  }
  return {};
}

Status write_shard(const fs::path& path, const Shard& shard, const RandomCheckpointOptions& options) {
  const OpenFile file = TROUPE_TRY(OpenFile::for_writing(path));
  const std::string header = safetensors_header(shard, options.dtype);
  TROUPE_TRY(file.write_at(0, header));
  uint64_t offset = header.size();
  for (const TensorSpec& spec : shard) {
    TROUPE_TRY(write_tensor(file, offset, spec, options));
    offset += tensor_bytes(spec.shape, options.dtype);
  }
  return {};
}

std::vector<Shard> split_into_shards(const std::vector<TensorSpec>& specs, const RandomCheckpointOptions& options) {
  std::vector<Shard> shards;
  uint64_t filled = 0;
  for (const TensorSpec& spec : specs) {
    const uint64_t bytes = tensor_bytes(spec.shape, options.dtype);
    if (shards.empty() || filled + bytes > options.max_shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(spec);
    filled += bytes;
  }
  return shards;
}

Status write_weights(const fs::path& folder, const ModelConfig& config, const RandomCheckpointOptions& options) {
  const std::vector<TensorSpec> specs = tensor_specs(config);
  uint64_t total_bytes = 0;
  for (const TensorSpec& spec : specs) total_bytes += tensor_bytes(spec.shape, options.dtype);
  TROUPE_TRY(require_free_space(folder, total_bytes));

  const std::vector<Shard> shards = split_into_shards(specs, options);
  if (shards.size() == 1) return write_shard(folder / single_weights_file, shards.front(), options);
  std::string entries;
  for (size_t index = 0; index < shards.size(); ++index) {
    const std::string name = concat("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5),
                                    shards.size(), ".safetensors");
    TROUPE_TRY(write_shard(folder / name, shards[index], options));
    for (const TensorSpec& spec : shards[index]) {
      entries += concat(entries.empty() ? "\n" : ",\n", std::quoted(spec.name), ": ", std::quoted(name));
    }
  }
  return replace_file(folder / shard_index_file, concat(R"({"metadata": {"total_size": )", total_bytes,
                                                        R"(}, "weight_map": {)", entries, "\n}}\n"));
}

std::vector<fs::path> weight_files(const fs::path& folder) {
  std::vector<fs::path> files = list_folder(folder);
  std::erase_if(files, [](const fs::path& file) {
    const bool pickled = file.filename().string().starts_with("pytorch_model");
    return !pickled && file.extension() != ".safetensors" && file.filename() != shard_index_file;
  });
  return files;
}

}  // namespace

Status write_random_checkpoint(const fs::path& config_json, const fs::path& folder,
                               const RandomCheckpointOptions& options) {
  const std::string config_text = TROUPE_TRY(read_small_file(config_json));
  const ModelConfig config = TROUPE_TRY(read_model_config(config_json));
  TROUPE_TRY(make_folders(folder));
  if (const std::vector<fs::path> existing = weight_files(folder); !existing.empty()) {
    return bad_input(existing.front().string(), " already exists; choose a folder with no weights");
  }
  Status status = write_weights(folder, config, options);
  if (status) status = replace_file(folder / "config.json", config_text);
  if (!status) std::ranges::for_each(weight_files(folder), remove_if_present);
  return status;
}

}  // namespace troupe
