#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

// The commands that need no running cluster.
namespace troupe::cli {

Status run_up(const std::filesystem::path& file);
Status run_agent(const std::filesystem::path& file, const std::string& name, bool from_up);
Status run_serve(const std::string& model, const std::string& listen, const std::string& device);

Status check_file(const std::filesystem::path& file, bool as_json);
Status make_certificates(const std::filesystem::path& file, bool as_json);

struct RenderArguments {
  std::string request;
  std::optional<std::string> chat_template;
  std::optional<std::string> tool_format;
  std::optional<std::string> reasoning_format;
};

Status render_prompt(const std::string& model, const RenderArguments& arguments);

// In the order of DType.
inline constexpr std::array<std::string_view, 3> checkpoint_dtypes{"bf16", "f16", "f32"};

struct RandomCheckpointArguments {
  std::string config;
  std::string folder;
  uint64_t seed = 0;
  std::string dtype = "bf16";
  std::string shard_size = "4GiB";
  std::string tokenizer;
};
Status make_random_checkpoint(const RandomCheckpointArguments& arguments);

inline constexpr int32_t most_planned_ranks = 1024;
inline constexpr std::array<std::string_view, 2> planned_devices{"cuda", "cpu"};

struct PlanArguments {
  std::string model;
  std::string device = "cuda";
  std::string gpus;
  std::string memory;
  std::optional<int32_t> tensor;
  std::optional<int32_t> pipeline;
  std::optional<int32_t> expert;
  std::string quantize = "none";
  std::string kv_type = "bf16";
  std::string draft_head;
  int32_t max_batch = 64;
  int32_t chunk_tokens = 512;
  bool json = false;
};
// Prints the plan even of a model that does not fit, and then fails.
Status plan_model(const PlanArguments& given);

}  // namespace troupe::cli
