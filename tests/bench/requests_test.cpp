#include <gmock/gmock.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tests/support/files.hpp"
#include "tests/support/results.hpp"
#include "tools/cli/bench/reply_reader.hpp"
#include "tools/cli/bench/request.hpp"
#include "tools/cli/bench/workload.hpp"
#include "tools/cli/client/server.hpp"

namespace troupe::bench {
namespace {

using test::FailsWith;
using test::must;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string content(const Json& turn, size_t message) {
  return turn["messages"][message]["content"];
}

int64_t words_in(const std::string& text) {
  return std::ranges::count(text, ' ');
}

TEST(GeneratedWorkload, SharesTheSystemPromptAndGrowsByTheReplies) {
  const Shape shape{.system_tokens = 50, .input_tokens = 20, .output_tokens = 7, .turns = 2};
  const Workload workload = generated_workload(shape, 1);
  const Session session = workload.session(0);
  const Json first = session.next_turn("");
  const Json second = session.next_turn("the reply");
  EXPECT_EQ(words_in(content(first, 0)), 50);
  EXPECT_EQ(words_in(content(first, 1)), 20);
  EXPECT_EQ(second["messages"].size(), 4);
  EXPECT_EQ(content(second, 1), content(first, 1));
  EXPECT_EQ(content(second, 2), "the reply");
  EXPECT_NE(content(second, 3), content(first, 1));

  const Json neighbour = workload.session(1).next_turn("");
  EXPECT_EQ(content(neighbour, 0), content(first, 0));
  EXPECT_NE(content(neighbour, 1), content(first, 1));
  EXPECT_EQ(generated_workload(shape, 1).session(0).next_turn(""), first);
  const Json reseeded = generated_workload(shape, 2).session(0).next_turn("");
  EXPECT_NE(content(reseeded, 0), content(first, 0));
  EXPECT_NE(content(reseeded, 1), content(neighbour, 1));
}

TEST(TraceWorkload, KeepsSharedPrefixesWhenShrunk) {
  const sim::Trace trace{{{}, 1100, 9, {1, 2, 3}}, {std::chrono::seconds(2), 1024, 1, {1, 4}}};
  for (const int32_t shrink : {1, 8}) {
    const Workload workload = trace_workload(trace, shrink, 1);
    const std::string one = content(workload.session(0).next_turn(""), 0);
    const std::string other = content(workload.session(1).next_turn(""), 0);
    EXPECT_EQ(words_in(one), shrink == 1 ? 1100 : 138);
    EXPECT_EQ(workload.session(0).reply_tokens, shrink == 1 ? 9 : 2);
    // And the space before the first word that differs.
    EXPECT_EQ(words_in({one.begin(), std::ranges::mismatch(one, other).in1}), 512 / shrink + 1);
    EXPECT_NE(content(trace_workload(trace, shrink, 2).session(0).next_turn(""), 0), one);
  }
}

Result<Workload> recorded(std::string_view text, int32_t most_turns = 100) {
  const test::TempFolder folder;
  test::write_file(folder.path() / "c.jsonl", text);
  return recorded_workload(folder.path() / "c.jsonl", most_turns, 5);
}

constexpr std::string_view with_tool =
    R"({"tools": [{"type": "function"}], "messages": [{"role": "system", "content": "s"},)"
    R"({"role": "assistant", "content": "hello"}, {"role": "user", "content": "u"},)"
    R"({"role": "assistant", "tool_calls": []}, {"role": "tool", "content": "1"}, {"role": "tool", "content": "2"}]})";

TEST(RecordedWorkload, AsksWhereverTheAssistantAnswered) {
  const std::string parts = R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "p"}]}]})";
  const Workload workload = must(recorded(concat("\xEF\xBB\xBF", with_tool, "\r\n\r\n", parts, "\r\n\r\n")));
  EXPECT_EQ(workload.size, 2);
  const Session session = workload.session(0);
  ASSERT_EQ(session.turns, 2);
  const Json first = session.next_turn("");
  EXPECT_EQ(first["messages"].size(), 3);
  EXPECT_EQ(first["tools"].size(), 1);
  EXPECT_EQ(session.next_turn("ignored")["messages"], Json::parse(with_tool)["messages"]);
  EXPECT_EQ(must(recorded(with_tool, 1)).session(0).turns, 1);

  EXPECT_EQ(content(workload.session(2).next_turn(""), 2), "[copy 1] u");
  EXPECT_THAT(request_body({Api::completions}, workload.session(5).next_turn(""), 1, 0),
              StartsWith(R"({"prompt":"[copy 2] p",)"));
}

TEST(RecordedWorkload, NamesTheLineOfAMistake) {
  EXPECT_THAT(recorded(concat(with_tool, "\n\n[]")), FailsWith("c.jsonl:3: expected a JSON object with a list"));
  EXPECT_THAT(recorded(R"({"messages": [{"content": "a"}]})"), FailsWith("messages[0] has no `role`"));
  EXPECT_THAT(recorded(R"({"messages": [{"role": "system"}]})"), FailsWith("no message from the user"));
  EXPECT_THAT(recorded("{\n"), FailsWith("one conversation a line"));
  EXPECT_THAT(recorded("\n"), FailsWith("holds no conversations"));
}

TEST(ApiRoot, TakesTheFormsThatPeopleType) {
  for (const char* url : {"h:80", "http://h:80/", "http://h:80/v1/", "HTTP://h:80/v1/chat/completions"}) {
    EXPECT_EQ(must(cli::api_root(url)), "http://h:80/v1");
  }
  EXPECT_EQ(must(cli::api_root("https://[::1]/openai/v2")), "https://[::1]/openai/v2");
  EXPECT_THAT(cli::api_root("ftp://h"), FailsWith("http://"));
  EXPECT_THAT(cli::api_root("http://me:secret@h"), FailsWith("--api-key"));
  EXPECT_THAT(cli::api_root("http://h:port"), FailsWith("such as"));
}

// Each piece arrives at the time of its number.
Record read_reply(const std::vector<std::string>& pieces) {
  Record record;
  ReplyReader reader(true);
  for (size_t i = 0; i < pieces.size(); ++i) reader.read(pieces[i], static_cast<double>(i), record);
  reader.finish(static_cast<double>(pieces.size()), record);
  return record;
}

std::string delta(std::string_view members) {
  return concat(R"(data: {"choices":[{"delta":{)", members, "}}]}\n\n");
}

const std::vector<std::string> varied_reply = {
    delta(R"("role":"assistant","content":"")"),
    ": a comment\r\n\r\n",
    delta(R"("reasoning_content":"hm")"),
    delta(R"("content":"delta")"),
    delta(R"("content":"a")"),
    delta(R"("content":"b")"),
    delta(R"("content":"")"),
    delta(R"("content":"\"\u00e9")"),
    delta(R"("content":"c","other":"d")"),
    delta(R"("tool_calls":[{"index":0}])"),
    "event: chunk\r\ndata:{\"choices\":\r\ndata: [{\"text\":\"e\",\"finish_reason\":\"length\"}]}\r\n\r\n",
    R"(data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":12,"prompt_tokens_details":null}})"};

TEST(ReplyReader, TimesOnlyChunksThatHoldOutput) {
  const Record record = read_reply(varied_reply);
  EXPECT_EQ(record.state, Record::State::completed);
  EXPECT_THAT(record.chunks, ElementsAre(2, 3, 4, 5, 7, 8, 9, 10));
  EXPECT_EQ(record.text, "deltaab\"éce");
  EXPECT_EQ(record.output_tokens(), 12);
  EXPECT_EQ(record.usage.cached_tokens, std::nullopt);
}

TEST(ReplyReader, ReadsTheSameWhereverTheBytesAreCut) {
  std::string whole;
  for (const std::string& piece : varied_reply) whole += piece;
  for (size_t cut = 0; cut < whole.size(); ++cut) {
    const Record record = read_reply({whole.substr(0, cut), whole.substr(cut)});
    ASSERT_EQ(record.text, "deltaab\"éce") << cut;
    ASSERT_EQ(record.chunks.size(), 8) << cut;
  }
}

TEST(ReplyReader, ReadsCacheAndDraftCountsInBothSpellings) {
  for (const char* counts : {R"("timings":{"cache_n":4,"draft_n":10,"draft_n_accepted":7})",
                             R"("usage":{"prompt_tokens_details":{"cached_tokens":4},"completion_tokens_details":)"
                             R"({"accepted_prediction_tokens":7,"rejected_prediction_tokens":3}})"}) {
    const Usage usage = read_reply({concat("data: {", counts, "}\n\ndata: [DONE]\n\n")}).usage;
    EXPECT_THAT((std::vector{usage.cached_tokens.value_or(0), usage.drafted_tokens, usage.accepted_drafts}),
                ElementsAre(4, 10, 7));
  }
}

TEST(ReplyReader, NeverTakesABrokenReplyForWhole) {
  const auto failure_of = [](const std::string& bytes) {
    const Record record = read_reply({bytes});
    return record.state == Record::State::failed ? record.failure.kind + ": " + record.failure.message : "";
  };
  EXPECT_THAT(failure_of(delta(R"("content":"a")")), StartsWith("cut short"));
  EXPECT_EQ(failure_of("data: {\"error\":{\"message\":\"no\"}}\n\ndata: [DONE]\n\n"), "stream error: no");
  EXPECT_THAT(failure_of("data: {oops\n\n"), StartsWith("malformed"));
  EXPECT_THAT(failure_of("<html>"), HasSubstr("not an event stream: <html>"));
  EXPECT_THAT(failure_of(std::string(17 << 20, 'x')), HasSubstr("over 16 MiB"));
}

}  // namespace
}  // namespace troupe::bench
