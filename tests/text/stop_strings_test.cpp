#include "text/stop_strings.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace troupe {
namespace {

using testing::FieldsAre;

struct Output {
  std::string text;
  bool stopped = false;
};

Output push_to(StopStrings& stops, std::string_view text) {
  return {stops.push(text), !stops.found().empty()};
}

TEST(StopStrings, D2AStopStringOverFourTokensNeverShows) {
  StopStrings stops({"\nUser:"});
  EXPECT_THAT(push_to(stops, "Done.\n"), FieldsAre("Done.", false));
  EXPECT_THAT(push_to(stops, "Us"), FieldsAre("", false));
  EXPECT_THAT(push_to(stops, "er"), FieldsAre("", false));
  EXPECT_THAT(push_to(stops, ": more"), FieldsAre("", true));
  EXPECT_THAT(push_to(stops, "later"), FieldsAre("", true));
  EXPECT_EQ(stops.finish(), "");
}

TEST(StopStrings, D2ANearMissAtTheEndArrivesWhole) {
  StopStrings stops({"\nUser:"});
  EXPECT_THAT(push_to(stops, "Done.\nUser"), FieldsAre("Done.", false));
  EXPECT_EQ(stops.finish(), "\nUser");
}

TEST(StopStrings, KeepsCharactersWhole) {
  StopStrings stops({"🙂!", ""});
  EXPECT_THAT(push_to(stops, "🙃🙂"), FieldsAre("🙃", false));
  EXPECT_THAT(push_to(stops, "🙃"), FieldsAre("🙂🙃", false));
}

TEST(StopStrings, CopiesMatchOnTheirOwn) {
  StopStrings first({"ab"});
  StopStrings second = first;
  EXPECT_THAT(push_to(first, "a"), FieldsAre("", false));
  EXPECT_THAT(push_to(second, "b"), FieldsAre("b", false));
}

// All that may have been let through once `text` has been pushed.
Output by_definition(std::vector<std::string> stops, const std::string& text) {
  std::ranges::sort(stops, std::greater(), &std::string::size);
  for (size_t end = 1; end <= text.size(); ++end) {
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) return {text.substr(0, end - stop.size()), true};
    }
  }
  size_t safe = 0;
  while (std::ranges::none_of(stops, [&](const std::string& stop) { return stop.starts_with(text.substr(safe)); })) {
    ++safe;
  }
  return {text.substr(0, safe), false};
}

TEST(StopStrings, LetsThroughAllThatItCanHoweverTheTextIsSplit) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const auto letters = [&](size_t fewest, size_t most) {
      std::string text(fewest + random() % (most - fewest + 1), 'a');
      for (char& letter : text) letter = "aabc"[random() % 4];
      return text;
    };
    const std::vector<std::string> strings = {letters(2, 5), letters(3, 8), letters(3, 8)};
    StopStrings stops(strings);
    std::string pushed;
    std::string shown;
    for (int push = 0; push < 10; ++push) {
      const std::string part = letters(0, 5);
      pushed += part;
      const auto output = push_to(stops, part);
      shown += output.text;
      ASSERT_THAT(by_definition(strings, pushed), FieldsAre(shown, output.stopped)) << seed;
    }
    ASSERT_EQ(shown + stops.finish(), by_definition(strings, pushed).stopped ? shown : pushed) << seed;
  }
}

}  // namespace
}  // namespace troupe
