// Expected values come from transformers, through tests/reference/make_template_fixtures.py.

#include <openssl/sha.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/ids.hpp"
#include "tests/jinja/rendering.hpp"
#include "tests/support/files.hpp"
#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

using Json = nlohmann::ordered_json;

Json read_fixture(const std::string& name) {
  return Json::parse(read_file(fixture("fixtures/templates/" + name)));
}

std::string short_hash(const std::string& text) {
  Digest digest{};
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data());
  return to_hex(digest).substr(0, 12);
}

std::string outcome(const Result<PromptText>& prompt) {
  return prompt ? prompt->text : prompt.error().message;
}

TEST(Jinja, AgreesWithTransformersOnTheLanguage) {
  const Json reference = read_fixture("language.json");
  ASSERT_GT(reference["expected"].size(), 100);
  for (const auto& [source, expected] : reference["expected"].items()) {
    const auto prompt = render_source(source, reference["input"].dump());
    if (expected.is_null()) {
      EXPECT_FALSE(prompt) << source << "\ngave " << outcome(prompt);
    } else {
      EXPECT_EQ(outcome(prompt), expected.get<std::string>()) << source;
    }
  }
}

TEST(Jinja, DamagedTemplatesRenderOrFailCleanly) {
  const Json reference = read_fixture("language.json");
  const std::string input = reference["input"].dump();
  std::mt19937 random(1);
  for (const auto& entry : reference["expected"].items()) {
    const std::string& source = entry.key();
    for (int round = 0; round < 10; ++round) {
      const size_t cut = random() % source.size();
      const std::string damaged = source.substr(0, cut) + source.substr(round < 5 ? cut + 1 : random() % source.size());
      const auto prompt = render_source(damaged, input);
      if (prompt) {
        EXPECT_GE(with_marks(*prompt).size(), prompt->text.size()) << damaged;
      } else {
        EXPECT_EQ(prompt.error().kind, ErrorKind::bad_input) << damaged;
      }
    }
  }
}

class PublicTemplates : public testing::Test {
 protected:
  void SetUp() override {
    if (!public_data("chat-templates")) GTEST_SKIP() << "TROUPE_TEST_DATA has no chat-templates";
  }

  ChatTemplate load(const std::string& name) const {
    const std::string source =
        reference["prefix"].get<std::string>() + read_file(*public_data("chat-templates") / name);
    return must(load_source(source, reference["special_tokens"].dump()));
  }

  const Json reference = read_fixture("public.json");
};

TEST_F(PublicTemplates, GiveTheSamePromptsAsTransformers_G1) {
  ASSERT_FALSE(reference["expected"].empty());
  for (const auto& [name, hashes] : reference["expected"].items()) {
    const ChatTemplate chat_template = load(name);
    size_t index = 0;
    for (const auto& [conversation, input] : reference["inputs"].items()) {
      const auto prompt = render(chat_template, input.dump());
      EXPECT_EQ(prompt ? Json(short_hash(prompt->text)) : Json(), hashes.at(index++))
          << name << " on " << conversation << " gave " << outcome(prompt);
    }
  }
}

// Adds a character that no template has to each string that templates treat as free text.
Json with_tracers(const Json& input) {
  Json flat = input.flatten();
  for (const auto& entry : flat.items()) {
    const std::string field = entry.key().substr(entry.key().rfind('/') + 1);
    if (!entry.value().is_string() || field == "role" || field == "type" || field.ends_with("id")) continue;
    entry.value() = entry.value().get<std::string>() + "☃";
  }
  return flat.unflatten();
}

TEST_F(PublicTemplates, NeverPassRequestTextOffAsTheirOwn_G2) {
  const std::string input = with_tracers(reference["inputs"]["calls"]).dump();
  size_t tracers = 0;
  for (const auto& entry : reference["expected"].items()) {
    const auto prompt = render(load(entry.key()), input);
    if (!prompt) continue;
    std::string own_text = prompt->text;
    for (const auto [begin, end] : prompt->from_request) own_text.replace(begin, end - begin, end - begin, ' ');
    EXPECT_THAT(own_text, testing::Not(testing::HasSubstr("☃"))) << entry.key();
    tracers += prompt->text.find("☃") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(tracers, reference["expected"].size() / 2);
}

}  // namespace
}  // namespace troupe::test
