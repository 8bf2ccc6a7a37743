// No part of a stop string is ever let through, and only text that could still begin one is held back. The output is
// the same however the text is split, and takes time linear in the text.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

class StopStrings {
 public:
  // Empty strings are ignored. Copies share the compiled tables.
  explicit StopStrings(const std::vector<std::string>& stops);

  // The stop string that ends first wins, and the longest of those that end together. After it nothing is let through.
  // Whole characters in give whole characters out.
  std::string push(std::string_view text);
  // The text held back, for when the reply ends for another reason.
  std::string finish();
  // The stop string that was found; empty until one is.
  const std::string& found() const { return found_; }

 private:
  struct Pattern;

  std::shared_ptr<const std::vector<Pattern>> patterns_;
  std::vector<size_t> matched_;  // for each pattern, how much of it the text ends with
  std::string held_;
  size_t released_ = 0;  // bytes at the front of `held_` that were let through already
  std::string found_;
};

}  // namespace troupe
