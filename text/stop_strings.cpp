#include "text/stop_strings.hpp"

#include <algorithm>
#include <cstdint>

namespace troupe {

// Knuth-Morris-Pratt. A request has only a few stop strings, so each has a table of its own.
struct StopStrings::Pattern {
  explicit Pattern(std::string stop) : text(std::move(stop)), border(text.size() + 1) {
    for (size_t i = 1; i < text.size(); ++i) border[i + 1] = static_cast<uint32_t>(advance(border[i], text[i]));
  }

  size_t advance(size_t matched, char next) const {
    while (matched > 0 && text[matched] != next) matched = border[matched];
    return text[matched] == next ? matched + 1 : 0;
  }

  std::string text;
  std::vector<uint32_t> border;  // by length of prefix: the longest shorter prefix that it ends with
};

StopStrings::StopStrings(const std::vector<std::string>& stops) {
  auto patterns = std::make_shared<std::vector<Pattern>>();
  for (const std::string& stop : stops) {
    if (!stop.empty()) patterns->emplace_back(stop);
  }
  matched_.resize(patterns->size());
  patterns_ = std::move(patterns);
}

std::string StopStrings::push(std::string_view text) {
  if (!found_.empty() || text.empty()) return "";
  size_t withheld = 0;
  for (const char next : text) {
    held_ += next;
    withheld = 0;
    size_t longest_stop = 0;
    for (size_t i = 0; i < matched_.size(); ++i) {
      const Pattern& pattern = (*patterns_)[i];
      matched_[i] = pattern.advance(matched_[i], next);
      withheld = std::max(withheld, matched_[i]);
      if (matched_[i] == pattern.text.size()) longest_stop = std::max(longest_stop, matched_[i]);
    }
    if (longest_stop > 0) {
      found_ = held_.substr(held_.size() - longest_stop);
      held_.resize(held_.size() - longest_stop);
      return finish();
    }
  }

  std::string output = held_.substr(released_, held_.size() - withheld - released_);
  released_ += output.size();
  // Erasing on every push would cost the length of a long near miss each time.
  if (released_ >= withheld) {
    held_.erase(0, released_);
    released_ = 0;
  }
  return output;
}

std::string StopStrings::finish() {
  std::string rest = held_.substr(released_);
  held_.clear();
  released_ = 0;
  std::ranges::fill(matched_, 0);
  return rest;
}

}  // namespace troupe
