#include "api/reply_assembler.hpp"

#include "tests/support/files.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

struct Reply {
  std::string text;
  std::vector<TokenId> logprob_tokens;
  std::optional<FinishReason> reason;
  int64_t completion_tokens = 0;

  bool operator==(const Reply&) const = default;
};

void PrintTo(const Reply& reply, std::ostream* out) {
  *out << "'" << reply.text << "' " << testing::PrintToString(reply.logprob_tokens) << " "
       << testing::PrintToString(reply.reason) << " " << reply.completion_tokens;
}

// Ids in the ChatML fixture, from Hugging Face's tokenizers.
constexpr TokenId im_start = 1, im_end = 2, hello = 452, there = 418, the = 266, upper_h = 42, lower_i = 75;
constexpr TokenId emoji_start = 281, emoji_middle = 249, emoji_end = 225;  // U+1F600

class ReplyAssemblerTest : public testing::Test {
 protected:
  Reply assemble_in_groups(const std::vector<TokenId>& tokens, TokenEnd end, size_t group) const {
    ReplyAssembler assembler(tokenizer, request);
    Reply reply;
    for (size_t count = 1; count <= tokens.size(); ++count) {
      assembler.add_token(0, {tokens[count - 1]}, count == tokens.size() ? end : TokenEnd::none);
      if (count % group != 0 && count != tokens.size()) continue;
      for (const Event& event : assembler.take_events()) {
        EXPECT_FALSE(reply.reason) << "an event after the end";
        if (const auto* text = std::get_if<event::Text>(&event)) {
          EXPECT_TRUE(is_valid_utf8(text->text));
          reply.text += text->text;
          for (const SampledToken& token : text->tokens) reply.logprob_tokens.push_back(token.token);
        } else {
          reply.reason = std::get<event::ChoiceFinished>(event).reason;
        }
      }
    }
    reply.completion_tokens = assembler.completion_tokens();
    return reply;
  }

  void expect(const std::vector<TokenId>& tokens, TokenEnd end, const Reply& reply) const {
    for (size_t group = 1; group <= 8; ++group) EXPECT_EQ(assemble_in_groups(tokens, end, group), reply) << group;
  }

  Tokenizer tokenizer = must(Tokenizer::load(fixture("fixtures/tokenizers/chatml/tokenizer.json")));
  GenerationRequest request{.prompts = {{hello}}, .sampling = {.top_logprobs = 0}};
};

TEST_F(ReplyAssemblerTest, NeitherAnEndTokenNorAStopStringIsShown) {
  request.choices_per_prompt = 3;
  request.stop = {"re the"};
  ReplyAssembler assembler(tokenizer, request);
  for (const int32_t choice : {0, 1, 2}) {
    for (const TokenId token : {hello, there}) assembler.add_token(choice, {token}, TokenEnd::none);
  }
  assembler.add_token(0, {im_end}, TokenEnd::end_token);
  assembler.add_token(1, {the}, TokenEnd::none);
  assembler.add_token(2, {hello}, TokenEnd::length);
  EXPECT_EQ(assembler.shown_tokens(0), 2U);
  EXPECT_EQ(assembler.shown_tokens(1), 1U);
  EXPECT_EQ(assembler.shown_tokens(2), 3U);
}

TEST_F(ReplyAssemblerTest, EndAndControlTokensCountButAddNoText) {
  expect({hello, im_start, there, the}, TokenEnd::end_token,
         {"Hello there", {hello, im_start, there}, FinishReason::stop, 4});
  expect({im_end}, TokenEnd::length, {"", {im_end}, FinishReason::length, 1});
}

TEST_F(ReplyAssemblerTest, D2AStopStringOverFourTokensNeverShows) {
  request.stop = {" thereHi the"};
  expect({hello, there, upper_h, lower_i, the, hello}, TokenEnd::length, {"Hello", {hello}, FinishReason::stop, 5});
  expect({hello, there, upper_h, lower_i, the}, TokenEnd::length, {"Hello", {hello}, FinishReason::stop, 5});
  request.stop = {"\U0001F600"};
  expect({hello, emoji_start, emoji_middle, emoji_end}, TokenEnd::none, {"Hello", {hello}, FinishReason::stop, 4});
  request.stop = {"ll"};
  expect({hello, there}, TokenEnd::none, {"He", {hello}, FinishReason::stop, 1});
}

TEST_F(ReplyAssemblerTest, D2ANearMissAtTheEndArrivesWhole) {
  request.stop = {" thereHi the"};
  const std::vector tokens{hello, there, upper_h, lower_i};
  expect(tokens, TokenEnd::none, {"Hello", {hello}, {}, 4});
  expect(tokens, TokenEnd::length, {"Hello thereHi", tokens, FinishReason::length, 4});
  expect({hello, there, im_end}, TokenEnd::end_token, {"Hello there", {hello, there}, FinishReason::stop, 3});
}

TEST_F(ReplyAssemblerTest, D3StrayAndCutBytesBecomeReplacementCharacters) {
  const std::vector tokens{emoji_end, hello, emoji_start, emoji_middle, emoji_end, emoji_start, emoji_middle};
  expect(tokens, TokenEnd::length, {"\uFFFDHello\U0001F600\uFFFD", tokens, FinishReason::length, 7});
  request.sampling.top_logprobs.reset();
  expect({emoji_start, im_end}, TokenEnd::end_token, {"\uFFFD", {}, FinishReason::stop, 2});
}

TEST_F(ReplyAssemblerTest, OnlyAChatReplyDropsTheSpaceThatItsTokenizerStrips) {
  request.sampling.top_logprobs.reset();
  request.starts_text = true;
  expect({the, the}, TokenEnd::none, {" the the", {}, {}, 2});
  tokenizer = must(Tokenizer::load(fixture("fixtures/tokenizers/llama2/tokenizer.json")));
  const std::vector tokens{*tokenizer.find("<s>"), *tokenizer.find("▁the"), *tokenizer.find("▁the")};
  expect(tokens, TokenEnd::none, {"the the", {}, {}, 3});
  request.starts_text = false;
  expect(tokens, TokenEnd::none, {" the the", {}, {}, 3});
}

TEST_F(ReplyAssemblerTest, ChoicesFinishApart) {
  request.choices_per_prompt = 2;
  request.stop = {"Hello"};
  ReplyAssembler assembler(tokenizer, request);
  assembler.add_token(1, {hello}, TokenEnd::none);
  EXPECT_TRUE(assembler.finished(1));
  EXPECT_FALSE(assembler.finished(0) || assembler.all_finished());
  assembler.add_token(0, {there}, TokenEnd::length);
  EXPECT_TRUE(assembler.all_finished());
}

}  // namespace
}  // namespace troupe::test
