#include "text/utf8_stream.hpp"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

namespace troupe {
namespace {

// From Python's bytes.decode(errors="replace").
std::vector<std::pair<std::string, std::string>> cases() {
  return {
      {"aé中🙂\U0010FFFF", "aé中🙂\U0010FFFF"},
      {"x\x80y", "x�y"},
      {"x\xF0\x9F\x99", "x�"},
      {"\xF0\x9F\x99x", "�x"},
      {"\xE4\xE4\xB8\xAD", "�中"},
      {"\xC0\xAF\xE0\x80\xBF\xF0\x81\x82z", "��������z"},
      {"\xED\xA0\x80\xED\x9F\xBF", "���\uD7FF"},
      {"\xF4\x90\x80\x80\xF5\xFF", "������"},
      {"\xE1\x80\xE2\xF0\x91\x92\xF1\xBFz", "����z"},
  };
}

TEST(Utf8Stream, D3ReplacesInvalidBytesHoweverTheyAreSplit) {
  for (const auto& [bytes, expected] : cases()) {
    EXPECT_EQ(to_valid_utf8(bytes), expected);
    EXPECT_EQ(is_valid_utf8(bytes), bytes == expected);
    for (size_t step = 1; step <= bytes.size(); ++step) {
      Utf8Stream stream;
      std::string text;
      for (size_t at = 0; at < bytes.size(); at += step) {
        const std::string part = stream.push(bytes.substr(at, step));
        EXPECT_TRUE(is_valid_utf8(part));
        text += part;
      }
      EXPECT_EQ(text + stream.finish(), expected);
    }
  }
}

TEST(Utf8Stream, HoldsBackOnlyAnUnfinishedCharacter) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x99"), "");
  EXPECT_EQ(stream.push("\x82\xFF"), "🙂�");
  EXPECT_EQ(stream.finish(), "");
}

}  // namespace
}  // namespace troupe
