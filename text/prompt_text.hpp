#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace troupe {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

// A prompt that remembers which of its bytes came from the request rather than from the chat template.
// A control token is recognised only where none of its bytes did.
struct PromptText {
  std::string text;
  std::vector<ByteRange> from_request;  // rising, disjoint and not empty
};

}  // namespace troupe
