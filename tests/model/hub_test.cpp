#include "model/files/hub.hpp"

#include <sys/file.h>

#include <future>

#include "kv/block_key.hpp"
#include "model/files/file_io.hpp"
#include "model/files/progress_bar.hpp"
#include "tests/model/fixtures.hpp"
#include "tests/model/mock_server.hpp"
#include "tests/support/files.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* commit = "0123456789abcdef0123456789abcdef01234567";
constexpr const char* small_file = "{}\n";
constexpr const char* small_file_sum = "0967ef424bce6791893e9a57bb952f80fd536e93";  // from `git hash-object`
constexpr const char* weights_name = "model.safetensors";

std::string numbered_bytes() {
  std::string bytes;
  for (int number = 0; number < 20'000; ++number) bytes += std::to_string(number);
  return bytes;
}

// Like huggingface.co, it sends large files to a store on another origin and redirects small ones within itself.
class Hub : public testing::Test {
 protected:
  Result<fs::path> resolve(Fetch fetch = Fetch::everything) const {
    return resolve_model("org/tiny", fetch, {}, settings);
  }
  std::string downloaded_weights() const { return read_file(must(resolve()) / weights_name); }

  // The first byte of each request for the weights' data.
  std::vector<size_t> weight_reads() {
    std::vector<size_t> starts;
    for (const MockRequest& request : store.take_requests()) starts.push_back(request.first_byte);
    return starts;
  }

  static std::string sum_of(const std::string& bytes) {
    return bytes == small_file ? small_file_sum : to_hex(sha256(bytes));
  }

  MockReply content(const MockRequest& request, const std::string& name, const std::string& etag) const {
    const size_t start = honours_ranges ? request.first_byte : 0;
    return {start > 0 ? 206 : 200, {"ETag: W/\"" + etag + "\""}, files.at(name).substr(start)};
  }

  MockReply usual_answer(const MockRequest& request) const {
    if (request.path.starts_with("/api/models/org/tiny/revision/")) {
      std::string siblings;
      for (const auto& [name, bytes] : files) siblings += concat(R"(,{"rfilename":")", name, "\"}");
      return {.body = concat(R"({"sha":")", commit, R"(","siblings":[)", siblings.substr(1), "]}")};
    }
    const std::string before = request.path.starts_with("/small/") ? "/small/" : concat(commit, "/");
    const size_t at = request.path.find(before);
    const std::string name = at == std::string::npos ? "" : request.path.substr(at + before.size());
    if (!files.contains(name)) return {.status = 401};
    const std::string sum = sum_of(files.at(name));
    if (!redirects || request.path.starts_with("/small/")) return content(request, name, sum);
    const std::string etag = "X-Linked-Etag: \"" + sum + "\"";
    if (!name.ends_with(".safetensors")) return {307, {"Location: /small/" + name, etag}, "moved"};
    return {302,
            {concat("Location: ", store.url(), "/", name), etag, concat("X-Linked-Size: ", files.at(name).size())}};
  }

  const std::string weights = numbered_bytes();
  std::map<std::string, std::string> files = {{"config.json", small_file},
                                              {"tokenizer.json", small_file},
                                              {"pytorch_model.bin", "unwanted"},
                                              {"../../../escape.json", "unwanted"},
                                              {weights_name, weights}};
  bool redirects = true;
  bool honours_ranges = true;
  std::function<void(MockReply&)> spoil_hub = [](MockReply&) {};
  std::function<void(MockReply&)> spoil_store = [](MockReply&) {};

  MockServer store{[this](const MockRequest& request) {
    MockReply reply = content(request, request.path.substr(1), std::string(64, 'e'));
    spoil_store(reply);
    return reply;
  }};
  MockServer hub{[this](const MockRequest& request) {
    MockReply reply = usual_answer(request);
    spoil_hub(reply);
    return reply;
  }};
  TempFolder cache;
  ScopedEnvironment direct{{{"no_proxy", "127.0.0.1"}}};
  HubSettings settings{.cache = cache.path(), .endpoint = hub.url(), .first_retry_delay = 0s};
  fs::path repo = cache.path() / "models--org--tiny";
  fs::path partial = repo / "blobs" / (sum_of(weights) + ".incomplete");
};

TEST_F(Hub, APlanFetchesOnlyTheConfigAndLeavesNoHalfModel) {
  const fs::path config = must(resolve_config("org/tiny", settings));
  EXPECT_EQ(read_file(config), small_file);
  EXPECT_THAT(list_folder(config.parent_path()), ElementsAre(config));
  EXPECT_TRUE(is_file(must(resolve(Fetch::without_weights)) / "tokenizer.json"));
}

TEST_F(Hub, FillsTheStandardCacheWithOnlyWhatIsNeededAndThenStaysOffTheNetwork) {
  const fs::path snapshot = must(resolve());
  EXPECT_EQ(snapshot, repo / "snapshots" / commit);
  EXPECT_EQ(read_file(repo / "refs" / "main"), commit);
  EXPECT_EQ(fs::read_symlink(snapshot / "config.json"), fs::path("../../blobs") / small_file_sum);
  EXPECT_EQ(fs::read_symlink(snapshot / weights_name), "../../blobs/" + sum_of(weights));
  EXPECT_EQ(std::distance(fs::directory_iterator(repo / "blobs"), {}), 2);
  hub.take_requests();
  EXPECT_EQ(downloaded_weights(), weights);
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, WorksWithAMirrorThatNeverRedirects) {
  redirects = false;
  EXPECT_EQ(downloaded_weights(), weights);
}

TEST_F(Hub, FetchesATiktokenModelAndATemplateForTools) {
  files.erase("tokenizer.json");
  EXPECT_THAT(resolve(), FailsWith("no tokenizer.json or tiktoken.model"));
  files["tiktoken.model"] = "ranks";
  files["additional_chat_templates/tool_use.jinja"] = "tools";
  const fs::path snapshot = must(resolve());
  EXPECT_EQ(read_file(snapshot / "tiktoken.model"), "ranks");
  EXPECT_EQ(read_file(snapshot / "additional_chat_templates/tool_use.jinja"), "tools");
  hub.take_requests();
  must(resolve());
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, WeightsCanComeLater) {
  EXPECT_FALSE(fs::exists(must(resolve(Fetch::without_weights)) / weights_name));
  EXPECT_THAT(weight_reads(), IsEmpty());
  EXPECT_EQ(downloaded_weights(), weights);
}

TEST_F(Hub, FetchesTheShardsThatTheIndexNamesUnlessOneLeavesTheFolder) {
  files.erase(weights_name);
  files["a.safetensors"] = "first";
  files["b.safetensors"] = "second";
  files["consolidated.safetensors"] = "unwanted";
  files["model.safetensors.index.json"] = R"({"weight_map": {"x": "../../../a.safetensors"}})";
  EXPECT_THAT(resolve(), FailsWith("beside the index"));
  fs::remove_all(repo);
  files["model.safetensors.index.json"] = R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}})";
  EXPECT_EQ(read_file(must(resolve()) / "b.safetensors"), "second");
  EXPECT_EQ(weight_reads().size(), 2U);
}

TEST_F(Hub, CommitsAndSumsFromTheServerCannotBecomePaths) {
  spoil_hub = [](MockReply& reply) { reply.headers.insert(reply.headers.begin(), "X-Linked-Etag: ../../out"); };
  EXPECT_THAT(resolve(), FailsWith("no checksum"));
  spoil_hub = [](MockReply& reply) { reply.body = R"({"sha": "../../out", "siblings": []})"; };
  EXPECT_THAT(resolve(), FailsWith("`sha`"));
}

TEST_F(Hub, TheTokenGoesToTheHubAlone) {
  settings.token = "hf_test";
  must(resolve());
  for (const MockRequest& request : hub.take_requests()) EXPECT_EQ(request.authorization, "Bearer hf_test");
  EXPECT_EQ(store.take_requests().at(0).authorization, "");
  fs::remove_all(repo);
  settings.token = "hf_test\r\nHost: other";
  EXPECT_THAT(resolve(), FailsWith("HF_TOKEN"));
}

TEST_F(Hub, ResumesForAsLongAsItGetsFurther) {
  spoil_store = [](MockReply& reply) { reply.cut_after = 10'000; };
  EXPECT_EQ(downloaded_weights(), weights);
  EXPECT_THAT(weight_reads(), ElementsAre(0, 10'000, 20'000, 30'000, 40'000, 50'000, 60'000, 70'000, 80'000));
}

TEST_F(Hub, GivesUpOnAStalledTransferAndResumesIt) {
  settings.stall_timeout = 1s;
  spoil_store = [](MockReply& reply) {
    if (reply.status == 200) reply = {.body = reply.body, .cut_after = 1, .stall = true};
  };
  EXPECT_EQ(downloaded_weights(), weights);
  EXPECT_THAT(weight_reads(), ElementsAre(0, 1));
}

TEST_F(Hub, AnInterruptedDownloadIsIncompleteUntilTheNextRunFinishesIt) {
  must(resolve(Fetch::without_weights));
  spoil_store = [](MockReply& reply) { reply.cut_after = reply.status == 200 ? 500 : 0; };
  EXPECT_THAT(resolve(), FailsWith("model.safetensors: cannot download"));
  EXPECT_EQ(weight_reads().size(), 6U);
  settings.offline = true;
  EXPECT_THAT(resolve(), FailsWith("HF_HUB_OFFLINE"));
  settings.offline = false;
  spoil_store = [](MockReply&) {};
  EXPECT_EQ(downloaded_weights(), weights);
  EXPECT_THAT(weight_reads(), ElementsAre(500));
}

TEST_F(Hub, RecoversFromAnyPartialFileWithOrWithoutRanges) {
  for (const bool ranges : {true, false}) {
    honours_ranges = ranges;
    for (const std::string& left : {weights.substr(0, 99), std::string("damaged"), weights, weights + "more"}) {
      fs::remove_all(repo);
      write_file(partial, left);
      EXPECT_EQ(downloaded_weights(), weights);
    }
  }
}

TEST_F(Hub, WrongBytesAreNeverKept) {
  spoil_store = [](MockReply& reply) { reply.body[7] = '!'; };
  EXPECT_THAT(resolve(), FailsWith("does not match the checksum"));
  spoil_store = [](MockReply& reply) { reply.body += '!'; };
  EXPECT_THAT(resolve(), FailsWith("sent more than"));
  EXPECT_FALSE(fs::exists(repo / "blobs" / sum_of(weights)));
}

// A lock belongs to an open file, so threads contend for it just as processes do.
TEST_F(Hub, CallersAtOnceShareOneDownload) {
  std::array<std::future<std::string>, 4> callers;
  for (auto& caller : callers) caller = std::async(std::launch::async, [&] { return downloaded_weights(); });
  for (auto& caller : callers) EXPECT_EQ(caller.get(), weights);
  EXPECT_THAT(weight_reads(), ElementsAre(0));
}

TEST_F(Hub, DoesNotWaitForEverOnAStoppedDownloader) {
  must(resolve(Fetch::without_weights));
  const auto held =
      must(OpenFile::for_writing(cache.path() / ".locks" / repo.filename() / (sum_of(weights) + ".lock")));
  ASSERT_EQ(flock(held.descriptor(), LOCK_EX), 0);
  settings.stall_timeout = 0s;
  EXPECT_THAT(resolve(), FailsWith("has stopped downloading"));
}

TEST_F(Hub, CompletesAnotherProgramsSnapshotOrUsesItAsItIs) {
  files["chat_template.jinja"] = "template";
  const fs::path chat_template = must(resolve()) / "chat_template.jinja";
  fs::remove(chat_template);
  spoil_hub = [](MockReply& reply) { reply.status = 503; };
  EXPECT_EQ(downloaded_weights(), weights);
  spoil_hub = [](MockReply&) {};
  must(resolve());
  EXPECT_EQ(read_file(chat_template), "template");
}

TEST_F(Hub, EachFailureGetsItsOwnLine) {
  const auto resolve_name = [&](const std::string& name) {
    return resolve_model(name, Fetch::everything, {}, settings);
  };
  EXPECT_EQ(must(resolve_name(cache.path())), cache.path());
  for (const std::string name : {"./gone", "/gone", "a/b/c", "../..gone", "a b", ""}) {
    EXPECT_THAT(resolve_name(name), FailsWith("no such folder"));
  }
  EXPECT_THAT(hub.take_requests(), IsEmpty());
  EXPECT_THAT(resolve_name("org/typo"), FailsWith("model org/typo: no such folder, and not found at " + hub.url()));

  spoil_hub = [](MockReply& reply) {
    if (reply.status != 200) reply = {403, {"X-Error-Code: GatedRepo"}};
  };
  EXPECT_THAT(resolve(), FailsWith("gated"));
  spoil_hub = [](MockReply& reply) { reply = {302, {"Location: /again"}}; };
  EXPECT_THAT(resolve(), FailsWith("redirects more than"));
  spoil_hub = [](MockReply& reply) { reply.cut_after = 0; };
  EXPECT_THAT(resolve(), FailsWith("cannot download from " + hub.url()));
  spoil_hub = [](MockReply& reply) {
    if (reply.status == 302) reply.headers.back() = "X-Linked-Size: 9000000000000000000";
  };
  EXPECT_THAT(resolve(), FailsWith("not enough disk space"));
  files.erase(weights_name);
  EXPECT_THAT(resolve(), FailsWith("cannot read .bin"));
}

TEST_F(Hub, ADraftHeadNeedsWeightsButNoTokenizer) {
  files.erase("tokenizer.json");
  EXPECT_THAT(resolve(), FailsWith("no tokenizer.json"));
  files.erase(weights_name);
  EXPECT_THAT(resolve(Fetch::draft_head), FailsWith("convert it"));
  files[weights_name] = weights;
  EXPECT_EQ(read_file(must(resolve(Fetch::draft_head)) / weights_name), weights);
  settings.offline = true;
  EXPECT_TRUE(resolve(Fetch::draft_head));
}

TEST_F(Hub, ACacheThatCannotBeWrittenNamesTheWayOut) {
  write_file(cache.path() / "a file", "");
  settings.cache = cache.path() / "a file" / "hub";
  EXPECT_THAT(resolve(), FailsWith("set HF_HUB_CACHE"));
}

TEST_F(Hub, ADiskThatFillsInMidDownloadIsNamed) {
  fs::create_directories(partial.parent_path());
  fs::create_symlink("/dev/full", partial);
  EXPECT_THAT(resolve(), FailsWith("No space left on device"));
}

TEST(HubEnvironment, FollowsHuggingFacesOrderOfVariables) {
  const TempFolder home;
  write_file(home.path() / "token", "hf_saved\r\n");
  ScopedEnvironment::Values values = {{"HOME", "/home/a"}};
  for (const char* name : {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
                           "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    values[name] = std::nullopt;
  }
  const auto with = [&](const std::string& name, const std::string& value) {
    values[name] = value;
    const ScopedEnvironment environment(values);
    return hub_settings_from_environment();
  };
  EXPECT_EQ(with("HF_HOME", "").cache, "/home/a/.cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", "/xdg").cache, "/xdg/huggingface/hub");
  EXPECT_EQ(with("HF_HOME", home.path()).cache, home.path() / "hub");
  EXPECT_EQ(with("HF_HUB_CACHE", "~/models").cache, "/home/a/models");
  EXPECT_EQ(with("HF_TOKEN", "").token, "hf_saved");
  EXPECT_EQ(with("HF_TOKEN", "hf_given").token, "hf_given");
  EXPECT_EQ(with("HF_ENDPOINT", "http://mirror/hub/").endpoint, "http://mirror/hub");
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_TRUE(with("HF_HUB_OFFLINE", "True").offline);
}

TEST(Progress, ATerminalGetsARedrawnBarAndALogAFewLines) {
  constexpr uint64_t mebibyte = 1 << 20;
  ProgressBar terminal(60);
  terminal.update({"w", 20 * mebibyte, 100 * mebibyte}, Time());
  EXPECT_EQ(terminal.update({"w", 21 * mebibyte, 100 * mebibyte}, Time() + 1ms), "");
  EXPECT_EQ(terminal.update({"w", 50 * mebibyte, 100 * mebibyte}, Time() + 4s),
            "\rw [#####------] 50% of 100 MiB, 7.5 MiB/s, 7s left\x1b[K");

  ProgressBar log(0);
  std::string lines;
  for (uint64_t step = 0; step <= 1000; ++step) {
    lines += log.update({"w", step * mebibyte, 1000 * mebibyte}, Time() + step * 1s);
  }
  EXPECT_EQ(std::ranges::count(lines, '\n'), 11);
  EXPECT_THAT(lines, testing::EndsWith("downloading w 100% of 1000 MiB, 1 MiB/s\n"));
}

}  // namespace
}  // namespace troupe::test
