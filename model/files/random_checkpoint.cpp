#include "model/files/random_checkpoint.hpp"

#include <algorithm>
#include <iomanip>
#include <random>

#include "kv/block_key.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/file_io.hpp"
#include "model/files/safetensors.hpp"
#include "model/random_weights.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using FileSpecs = std::vector<TensorSpec>;

uint64_t bytes_of(const TensorSpec& spec, const RandomCheckpointOptions& options) {
  return tensor_bytes(spec.shape, spec.code_type.value_or(options.dtype));
}

Status write_tensor(const OpenFile& file, uint64_t offset, const TensorSpec& spec,
                    const RandomCheckpointOptions& options) {
  const Digest key = sha256(concat(options.seed, " ", spec.name));
  std::seed_seq seeds(key.begin(), key.end());
  std::mt19937_64 random(seeds);
  const uint64_t bytes = bytes_of(spec, options);
  std::string chunk;
  for (uint64_t written = 0; written < bytes; written += chunk.size()) {
    chunk.resize(std::min(bytes - written, MiB));
    fill_randomly(spec, options.dtype, random, std::as_writable_bytes(std::span(chunk)));
    TROUPE_TRY(file.write_at(offset + written, chunk));
  }
  return {};
}

Status write_shard(const fs::path& path, const FileSpecs& shard, const RandomCheckpointOptions& options) {
  const OpenFile file = TROUPE_TRY(OpenFile::for_writing(path));
  const std::string header = safetensors_header(shard, options.dtype);
  TROUPE_TRY(file.write_at(0, header));
  uint64_t offset = header.size();
  for (const TensorSpec& spec : shard) {
    TROUPE_TRY(write_tensor(file, offset, spec, options));
    offset += bytes_of(spec, options);
  }
  return {};
}

std::vector<FileSpecs> split_into_shards(const std::vector<TensorSpec>& specs, const RandomCheckpointOptions& options) {
  std::vector<FileSpecs> shards;
  uint64_t filled = 0;
  for (const TensorSpec& spec : specs) {
    const uint64_t bytes = bytes_of(spec, options);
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
  for (const TensorSpec& spec : specs) total_bytes += bytes_of(spec, options);
  TROUPE_TRY(require_free_space(folder, total_bytes));

  const std::vector<FileSpecs> shards = split_into_shards(specs, options);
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
