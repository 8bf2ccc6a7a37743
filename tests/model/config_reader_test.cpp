#include "model/files/config_reader.hpp"

#include <set>

#include "tests/support/files.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

using testing::ElementsAre;

class ConfigReader : public testing::Test {
 protected:
  Result<ModelConfig> read_text(std::string_view text) {
    write_file(temp_.path() / "config.json", text);
    return read_model_config(temp_.path());
  }
  Result<ModelConfig> read(std::string_view family, std::string_view keys = R"("use_cache": true)") {
    return read_text(concat(R"({"model_type": ")", family, "\", ", keys, "}"));
  }
  void write_generation_config(std::string_view text) { write_file(temp_.path() / "generation_config.json", text); }

 private:
  TempFolder temp_;
};

// The figures are those of transformers' LlamaConfig, MistralConfig, Qwen2Config and Qwen3Config.
TEST_F(ConfigReader, AbsentKeysTakeTheFamilysDefaults) {
  const auto defaults = [&](std::string_view family) {
    const ModelConfig config = must(read(family, R"("num_attention_heads": 64)"));
    return concat(config.vocab_size, " ", config.mlp_size, " ", config.kv_heads, " ", config.head_dim, " ",
                  config.context_tokens, " ", config.layer_windows.back(), " ", config.end_tokens.size(), " ",
                  config.norm_epsilon, " ", config.rope.theta);
  };
  EXPECT_EQ(defaults("llama"), "32000 11008 64 64 2048 0 1 1e-06 10000");
  EXPECT_EQ(defaults("mistral"), "32000 14336 8 64 131072 4096 1 1e-06 10000");
  EXPECT_EQ(defaults("qwen2"), "151936 22016 32 64 32768 0 0 1e-06 10000");
  EXPECT_EQ(defaults("qwen3"), "151936 22016 32 128 32768 0 0 1e-06 10000");
  EXPECT_EQ(must(read("mistral", R"("num_key_value_heads": null)")).kv_heads, 32);
}

TEST_F(ConfigReader, WindowsFollowEachFamilysRules) {
  const auto windows = [&](std::string_view family, std::string_view keys) {
    return must(read(family, concat(R"("num_hidden_layers": 3, "sliding_window": 9, )", keys))).layer_windows;
  };
  EXPECT_THAT(windows("mistral", R"("use_cache": true)"), ElementsAre(9, 9, 9));
  EXPECT_THAT(windows("mistral", R"("sliding_window": null)"), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows("qwen2", R"("max_window_layers": 1)"), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows("qwen2", R"("use_sliding_window": true, "max_window_layers": 1)"), ElementsAre(0, 9, 9));
  EXPECT_THAT(windows("qwen3", R"("use_sliding_window": true, "max_window_layers": 70)"), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows("qwen3", R"("use_sliding_window": true, "max_window_layers": 0,
                                  "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])"),
              ElementsAre(9, 0, 9));
}

TEST_F(ConfigReader, YarnLengthensTheContextAndScalesAttention) {
  const auto yarn = [&](std::string_view keys) {
    return must(read("qwen3", concat(R"("rope_scaling": {"type": "yarn", "factor": 4.0)", keys, "}")));
  };
  EXPECT_EQ(yarn("").context_tokens, 131072);
  EXPECT_NEAR(yarn("").rope.attention_factor, 1.138629, 1e-6);
  EXPECT_EQ(yarn(R"(, "mscale": 0.7, "mscale_all_dim": 0.7)").rope.attention_factor, 1);
  EXPECT_EQ(yarn(R"(, "attention_factor": 1.5)").rope.attention_factor, 1.5);
}

TEST_F(ConfigReader, K1EndTokensAreMergedFromBothFiles) {
  EXPECT_THAT(must(read("llama", R"("eos_token_id": [7, 5.0, 32000])")).end_tokens, ElementsAre(5, 7));
  write_generation_config(R"({"eos_token_id": [9, 5], "temperature": 0.6})");
  EXPECT_THAT(must(read("llama", R"("eos_token_id": 5)")).end_tokens, ElementsAre(5, 9));
  EXPECT_THAT(must(read("llama")).end_tokens, ElementsAre(5, 9));
  write_generation_config(R"({"eos_token_id": "</s>"})");
  EXPECT_THAT(read("llama"), FailsWith("generation_config.json: `eos_token_id`"));
}

TEST_F(ConfigReader, K2WhatIsNotUnderstoodIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("rope_scaling": {"rope_type": "longrope"})", R"(`rope_scaling.rope_type` is "longrope")"},
      {R"("rope_parameters": {"type": "dynamic", "factor": 2})", R"(`rope_parameters.type` is "dynamic")"},
      {R"("rope_scaling": {"type": "linear", "factor": 2, "alpha": 1})", "`rope_scaling.alpha`"},
      {R"("rope_scaling": {"type": "linear"})", "`rope_scaling.factor` is missing"},
      {R"("rope_scaling": {"factor": 2})", "`rope_scaling.factor`"},
      {R"("rope_scaling": {"type": "linear", "rope_type": "yarn", "factor": 2})", "`rope_scaling.type`"},
      {R"("rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": {})", "`rope_scaling`"},
      {R"("rope_theta": 500, "rope_parameters": {"rope_theta": 600})", "`rope_parameters.rope_theta`"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "`rope_parameters.partial_rotary_factor`"},
      {R"("partial_rotary_factor": 0.5)", "`partial_rotary_factor`"},
      {R"("rope_interleaved": true)", "`rope_interleaved`"},
      {R"("hidden_act": "gelu")", "`hidden_act`"},
      {R"("quantization_config": {"bits": 4})", "`quantization_config`"},
      {R"("architectures": ["LlamaForSequenceClassification"])", "`architectures`"},
      {R"("model_type": "gemma")", "`model_type`"},
      {R"("final_logit_softcapping": 30)", "`final_logit_softcapping`"},
      {R"("sliding_window": 128)", "`sliding_window`"},
      {R"("model_type": "mistral", "mlp_bias": true)", "`mlp_bias`"},
      {R"("model_type": "mistral", "use_sliding_window": false)", "`use_sliding_window`"},
      {R"("layer_types": ["full_attention"])", "`layer_types`"},
      {R"("num_hidden_layers": 1, "layer_types": ["linear_attention"])", "`layer_types`"},
      {R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "`layer_types`"},
      {R"("num_key_value_heads": 5)", "`num_key_value_heads`"},
      {R"("head_dim": 63)", "`head_dim`"},
      {R"("hidden_size": 100)", "`hidden_size`"},
      {R"("tie_word_embeddings": "false")", "`tie_word_embeddings`"},
  };
  for (const auto& [keys, named] : cases) EXPECT_THAT(read("llama", keys), FailsWith("config.json: " + named));
}

TEST_F(ConfigReader, AbsurdOrMistypedNumbersAreRefused) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const std::string key :
       {"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
        "num_key_value_heads", "head_dim", "max_position_embeddings", "sliding_window", "rms_norm_eps", "rope_theta"}) {
    for (const std::string value : {"0", "-1", "1.5", "1e300", "18446744073709551615", "\"8\"", "true", "[8]"}) {
      EXPECT_THAT(read("mistral", concat('"', key, "\": ", value)), FailsWith("`" + key + "`")) << value;
    }
  }
  EXPECT_THAT(read("llama", R"("vocab_size": )" + deep), FailsWith("`vocab_size`"));
}

TEST_F(ConfigReader, MetadataAndTheWayAFileIsSavedChangeNothing) {
  const std::string expected = describe_maths(must(read("llama")));
  EXPECT_EQ(describe_maths(must(read("llama", R"("_name_or_path": "x", "unsloth_fixed": true, "pad_token_id": -1,
      "quantization_config": null, "rope_interleaved": false, "pruned_heads": {}, "hidden_size": 4096.0)"))),
            expected);
  EXPECT_EQ(describe_maths(must(read_text("\xEF\xBB\xBF{\r\n\"model_type\": \"llama\"\r\n}\r\n"))), expected);
  EXPECT_THAT(read_text("{\n\"model_type\": \"llama\",\n}"), FailsWith("line 3"));
  EXPECT_THAT(read_text("[]"), FailsWith("config.json must hold a JSON object"));
}

TEST(PublishedConfigs, DenseOnesLoadAndTheRestAreRefused) {
  const auto folder = public_data("model-configs");
  if (!folder) GTEST_SKIP() << "TROUPE_TEST_DATA is not set";
  std::set<std::string> loaded;
  for (const std::filesystem::path& path : std::filesystem::recursive_directory_iterator(*folder)) {
    if (path.extension() != ".json") continue;
    if (const Result<ModelConfig> config = read_model_config(path)) {
      loaded.insert(path.stem());
    } else {
      EXPECT_EQ(config.error().kind, ErrorKind::unsupported) << config.error().message;
    }
  }
  EXPECT_THAT(loaded, ElementsAre("HuggingFaceTB--SmolLM2-135M-Instruct", "Qwen--Qwen3-0.6B", "Qwen--Qwen3-1.7B",
                                  "Qwen--Qwen3-32B", "Qwen--Qwen3-8B", "meta-llama--Meta-Llama-3.1-405B",
                                  "meta-llama--Meta-Llama-3.1-70B", "meta-llama--Meta-Llama-3.1-8B"));
}

}  // namespace
}  // namespace troupe::test
