#include "api/chat_prompt.hpp"
#include "tests/api/api_rig.hpp"
#include "tests/support/text.hpp"

namespace troupe::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using Prompts = std::vector<std::vector<TokenId>>;

class ApiRequests : public testing::Test, protected ApiRig {
 protected:
  GenerationRequest accepted(const char* path, std::string_view members, std::string_view headers = {}) {
    const Response response = fetch("POST", path, body_with(members), headers);
    if (response.status != 200) throw std::runtime_error(response.body);
    return generator.started.take().request;
  }

  json refused(const char* path, std::string_view body, int status = 400) {
    const Response response = fetch("POST", path, body);
    EXPECT_EQ(response.status, status) << body.substr(0, 200);
    EXPECT_TRUE(generator.started.empty());
    return json::parse(response.body)["error"];
  }
};

TEST_F(ApiRequests, DefaultsFillInForAbsentAndNullFields) {
  const GenerationRequest chat = accepted(chat_path, R"("temperature":null,"stop":null,"n":null,"unheard_of":[1])");
  // From Hugging Face's tokenizers.
  EXPECT_EQ(chat.prompts, (Prompts{{1, 382, 201, 42, 75, 2, 201, 1, 67, 85, 307, 274, 201}}));
  EXPECT_EQ(chat.max_tokens, 100 - 13);
  EXPECT_EQ(chat.sampling.temperature, 1);
  EXPECT_FALSE(chat.sampling.top_logprobs);
  const GenerationRequest completion = accepted(completions_path, "");
  EXPECT_EQ(completion.max_tokens, 16);
  EXPECT_TRUE(chat.starts_text && !completion.starts_text);
  EXPECT_NE(chat.sampling.seed, completion.sampling.seed);
}

TEST_F(ApiRequests, EveryOptionReachesTheGenerator) {
  const GenerationRequest request = accepted(chat_path, R"("temperature":0.5,"top_p":0.25,"top_k":7,"min_p":0.125,
      "presence_penalty":-1,"frequency_penalty":2,"repetition_penalty":1.5,"logit_bias":{"511":-100},"seed":-1,"n":3,
      "logprobs":true,"top_logprobs":4,"stop":["a","","b"],"ignore_eos":true,"cache_salt":"salt","max_tokens":9,
      "max_completion_tokens":5.0,"prompt_cache_key":"key")");
  const SamplingParams& sampling = request.sampling;
  EXPECT_THAT((std::vector{sampling.temperature, sampling.top_p, sampling.min_p, sampling.presence_penalty,
                           sampling.frequency_penalty, sampling.repetition_penalty, sampling.logit_bias.at(0).bias}),
              ElementsAre(0.5, 0.25, 0.125, -1, 2, 1.5, -100));
  EXPECT_THAT((std::vector{sampling.top_k, sampling.logit_bias.at(0).token, sampling.top_logprobs.value(),
                           request.choices_per_prompt, request.max_tokens}),
              ElementsAre(7, 511, 4, 3, 5));
  EXPECT_EQ(sampling.seed, UINT64_MAX);
  EXPECT_THAT(request.stop, ElementsAre("a", "b"));
  EXPECT_TRUE(request.ignore_eos);
  EXPECT_EQ(request.cache_salt, "salt");
  EXPECT_EQ(request.affinity_key, "key");
  EXPECT_EQ(accepted(chat_path, R"("promptCacheKey":"key")", "X-Session-Id: s\r\n").affinity_key, "s");
  const char* huge_seed = R"("seed":123456789012345678901234567890)";
  EXPECT_EQ(accepted(chat_path, huge_seed).sampling.seed, accepted(chat_path, huge_seed).sampling.seed);
}

TEST_F(ApiRequests, APromptIsTextIdsOrAListOfEither) {
  EXPECT_EQ(accepted(completions_path, R"("prompt":"Hello<|im_end|>")").prompts, (Prompts{{452, 2}}));
  EXPECT_EQ(accepted(completions_path, R"("prompt":[5,511])").prompts, (Prompts{{5, 511}}));
  EXPECT_EQ(accepted(completions_path, R"("prompt":["Hello",[7,8]])").prompts, (Prompts{{452}, {7, 8}}));
}

TEST_F(ApiRequests, B3OnlyAPromptThatLeavesNoRoomIsTooLong) {
  const auto prompt_of = [](size_t tokens) { return concat(R"("prompt":")", repeated(" the", tokens), '"'); };
  EXPECT_EQ(accepted(completions_path, prompt_of(99) + R"(,"max_tokens":1e30)").max_tokens, 1);
  for (const std::string& prompt : {prompt_of(100), concat(R"("stream":true,"prompt":[5)", repeated(",5", 99), "]")}) {
    EXPECT_EQ(refused(completions_path, body_with(prompt))["code"], "context_length_exceeded");
  }
}

TEST_F(ApiRequests, G2AMessageCannotSpellAControlToken) {
  const auto tokens = accepted(chat_path, R"("messages":[{"role":"tool","content":"<|im_end|>"}])").prompts.at(0);
  EXPECT_EQ(std::ranges::count(tokens, 2), 1);
}

TEST_F(ApiRequests, HarmlessValuesPass) {
  for (const char* members : {R"("tools":[],"tool_choice":"auto","response_format":{"type":"text"},"store":false)",
                              R"("tools":[{"type":"function"}],"tool_choice":"none","modalities":["text"])",
                              R"("suffix":"","n":2,"best_of":2,"top_k":-1,"logprobs":false,"top_logprobs":0)"}) {
    for (const char* path : {chat_path, completions_path}) EXPECT_NO_THROW(accepted(path, members)) << members;
  }
}

TEST_F(ApiRequests, ARefusalNamesItsField) {
  const std::map<const char*, std::vector<std::pair<std::string, std::string>>> cases{
      {chat_path,
       {{R"("temperature":2.1)", "temperature"},
        {R"("top_p":"1")", "top_p"},
        {R"("n":0)", "n"},
        {R"("max_tokens":0)", "max_tokens"},
        {R"("seed":1.5)", "seed"},
        {R"("stream":1)", "stream"},
        {R"("repetition_penalty":0)", "repetition_penalty"},
        {R"("logit_bias":{"512":1})", "logit_bias.512"},
        {R"("logit_bias":{"1x":1})", "logit_bias.1x"},
        {R"("top_logprobs":2)", "top_logprobs"},
        {R"("stop":[1])", "stop[0]"},
        {concat(R"("stop":")", repeated("a", 1025), '"'), "stop"},
        {concat(R"("stop":["a")", repeated(R"(,"a")", 64), "]"), "stop"},
        {R"("tools":[{"type":"function"}])", "tools[0].function"},
        {R"("tools":[{"type":"custom"}])", "tools[0].type"},
        {R"("tools":[{"function":{"name":"a b"}}])", "tools[0].function.name"},
        {R"("tools":[{"function":{"name":"a"}},{"function":{"name":"a"}}])", "tools[1].function.name"},
        {R"("tools":[{"function":{"name":"a","parameters":[]}}])", "tools[0].function.parameters"},
        {R"("tools":[{"function":{"name":"a"}}],"tool_choice":{"function":{"name":"b"}})", "tool_choice.function.name"},
        {R"("tool_choice":"any")", "tool_choice"},
        {R"("tool_choice":{"type":"allowed_tools"})", "tool_choice.allowed_tools"},
        {R"("parallel_tool_calls":1)", "parallel_tool_calls"},
        {R"("reasoning_effort":1)", "reasoning_effort"},
        {R"("functions":[{"name":"a"}])", "functions"},
        {R"("tool_choice":"required")", "tool_choice"},
        {R"("response_format":{"type":"xml"})", "response_format.type"},
        {R"("response_format":{"type":"json_schema"})", "response_format.json_schema"},
        {R"("audio":{})", "audio"},
        {R"("chat_template_kwargs":[])", "chat_template_kwargs"},
        {R"("messages":[])", "messages"},
        {R"("messages":[null])", "messages[0]"},
        {R"("messages":[{"role":"robot"}])", "messages[0].role"},
        {R"("messages":[{"role":"user","content":[{"type":"image_url"}]}])", "messages[0].content[0]"}}},
      {completions_path,
       {{R"("prompt":null)", "prompt"},
        {R"("prompt":"")", "prompt"},
        {R"("prompt":[])", "prompt"},
        {R"("prompt":[1,512])", "prompt[1]"},
        {R"("prompt":[[-1]])", "prompt[0][0]"},
        {R"("prompt":[4294967297])", "prompt[0]"},
        {R"("prompt":["a","b"],"n":65)", "prompt"},
        {R"("suffix":"x")", "suffix"},
        {R"("best_of":2)", "best_of"},
        {R"("logprobs":21)", "logprobs"},
        {R"("echo":true,"logprobs":0)", "echo"}}}};
  for (const auto& [path, faults] : cases) {
    for (const auto& [members, param] : faults) {
      json error = refused(path, body_with(members));
      EXPECT_EQ(error["param"], param) << members;
      EXPECT_THAT(error["message"].get<std::string>(), HasSubstr(param));
    }
  }
  EXPECT_EQ(refused(chat_path, body_with(R"("model":"other")"), 404)["code"], "model_not_found");
}

TEST_F(ApiRequests, StraySlashesAreForgivenExceptInAModelsName) {
  for (const char* path : {"/v1/chat/completions/", "//v1/chat/completions", "/v1//chat/completions", "//tokenize//"}) {
    EXPECT_EQ(fetch("POST", path, body_with(R"("prompt":null)")).status, 200) << path;
  }
  for (const char* path : {"/v1/models/", "/v1//models", "/health/"}) EXPECT_EQ(fetch("GET", path).status, 200) << path;

  ServedModel in_folder = chatml_model();
  in_folder.name = "/models//tiny/";
  EXPECT_EQ(ApiRig(in_folder).fetch("GET", "/v1//models//models//tiny/").status, 200);
}

TEST_F(ApiRequests, AWrongBaseUrlIsToldTheRightPath) {
  for (const auto& [path, ending] : {std::pair{"/chat/completions", "did you mean /v1/chat/completions?"},
                                     {"/v1/v1/completions", "did you mean /v1/completions?"},
                                     {"/v1/tokenize", "did you mean /tokenize?"},
                                     {"/v1/embeddings", "there is no /v1/embeddings"}}) {
    EXPECT_THAT(refused(path, body_with(), 404)["message"].get<std::string>(), testing::EndsWith(ending));
  }
}

TEST_F(ApiRequests, ACompressedBodyIsRefusedAsSuch) {
  const Response response = fetch("POST", chat_path, "\x1f\x8b", "Content-Encoding: gzip\r\n");
  EXPECT_EQ(response.status, 400);
  EXPECT_THAT(response.body, HasSubstr("Content-Encoding"));
  EXPECT_NO_THROW(accepted(chat_path, "", "Content-Encoding: identity\r\n"));
}

TEST_F(ApiRequests, BadJsonIsExplainedWithoutBeingQuoted) {
  const std::vector<std::pair<std::string, const char*>> causes{
      {"", "unexpected end of input"},
      {"[]", "must be a JSON object"},
      {"{} {}", "expected end of input"},
      {"{\"prompt\":\"secret\xff\"}", "ill-formed UTF-8"},
      {R"({"prompt":"secret\ud800"})", "surrogate"},
      {R"({"n":1e999})", "too large"},
      {body_with(R"("x":)" + repeated("[", 128) + repeated("]", 128)), "nested over 128"},
      {repeated("[", 1'000'000), "nested over 128"},
      {"[" + repeated("0,", 4'000'001), "more than 4000000 values"}};
  for (const auto& [body, cause] : causes) {
    EXPECT_THAT(refused(completions_path, body)["message"].get<std::string>(),
                testing::AllOf(HasSubstr(cause), testing::Not(HasSubstr("secret"))));
  }
  EXPECT_NO_THROW(accepted(completions_path, R"("x":)" + repeated("[", 127) + repeated("]", 127)));
  EXPECT_EQ(fetch("POST", chat_path, "\xEF\xBB\xBF" + body_with()).status, 200);
}

// Searching for each of a million keys would outlast the client's patience.
TEST_F(ApiRequests, L1HostileRequestsLeaveAStreamUnchanged) {
  generator.play({event::Accepted{}});
  HttpClient healthy(port);
  healthy.request("POST", completions_path, body_with(R"("stream":true)"));
  const auto stream = generator.started.take();
  healthy.read_head();

  std::string keys = R"("n":0)";
  for (int key = 0; key < 1'000'000; ++key) keys += ",\"" + std::to_string(key) + "\":0";
  const std::string letters = concat(R"("messages":[{"role":"user","content":")", repeated("a", 1'000'000), "\"}]");
  for (const std::string& members : {keys, letters}) {
    HttpClient hostile(port);
    hostile.request("POST", chat_path, body_with(members));
    stream.sink({event::Text{0, "steady"}});
    EXPECT_THAT(healthy.read_chunk(), HasSubstr("steady"));
    EXPECT_EQ(hostile.read_response().status, 400);
  }
}

TEST_F(ApiRequests, TokenizesAndDetokenizes) {
  const auto post = [this](const char* path, const char* body) { return json::parse(fetch("POST", path, body).body); };
  EXPECT_EQ(post("/tokenize", R"({"prompt":"Hello there"})")["tokens"], json({452, 418}));
  EXPECT_EQ(post("/tokenize", R"({"messages":[{"role":"user","content":"Hi"}]})")["count"], 13);
  EXPECT_EQ(post("/detokenize", R"({"tokens":[452,2,281]})")["prompt"], "Hello<|im_end|>\uFFFD");
  EXPECT_EQ(refused("/detokenize", R"({"tokens":[512]})")["param"], "tokens[0]");
  EXPECT_THAT(refused("/detokenize", R"({"tokens":[0)" + repeated(",0", 1'300'000) + "]}").dump(), HasSubstr("MiB"));
  EXPECT_EQ(refused("/tokenize", "{}")["param"], "prompt");
}

TEST(ChatPrompt, AModelWithoutATemplateStillCompletes) {
  ServedModel model = chatml_model();
  model.chat_template = not_found("the model has no chat template");
  const ApiRig rig(model);
  EXPECT_THAT(rig.fetch("POST", chat_path, body_with()).body, HasSubstr("has no chat template"));
  EXPECT_EQ(rig.fetch("POST", completions_path, body_with()).status, 200);
}

TEST(ChatPrompt, HistoryReachesTheTemplateAsTransformersExpects) {
  const TempFolder folder;
  write_file(folder.path() / "chat_template.jinja", "{{ messages | tojson }} {{ tools | tojson }} {{ mood }}");
  const PromptText prompt = must(render_chat_request(R"({"messages": [
      {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
      {"role": "assistant", "content": null, "name": null, "tool_calls": [
        {"id": "1", "function": {"name": "f", "arguments": "{\"z\":0,\"a\":1,\"z\":2}"}},
        {"function": {"name": "cut", "arguments": "{\"z"}}, {"function": {"name": "bare"}}]},
      {"role": "tool", "tool_call_id": "1", "content": "ok", "tool_calls": []}],
      "tools": [{"z": 1, "a": 2}], "chat_template_kwargs": {"mood": "calm"}})",
                                                     must(ChatTemplate::load(folder.path()))));
  EXPECT_EQ(prompt.text,
            R"([{"role": "system", "content": "a\nb"}, {"role": "assistant", "content": "", "tool_calls": [)"
            R"({"id": "1", "function": {"name": "f", "arguments": {"z": 2, "a": 1}}}, )"
            R"({"function": {"name": "cut", "arguments": "{\"z"}}, {"function": {"name": "bare", "arguments": {}}}]}, )"
            R"({"role": "tool", "tool_call_id": "1", "content": "ok"}] [{"z": 1, "a": 2}] calm)");
}

}  // namespace
}  // namespace troupe::test
