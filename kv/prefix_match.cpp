#include "kv/prefix_match.hpp"

#include <vector>

namespace troupe {

int32_t match_prefix(const KvLayout& layout, std::span<const Digest> keys,
                     const std::function<bool(const BlockName&)>& is_held, int32_t first_block) {
  std::vector<int32_t> held_since(layout.groups.size(), 0);
  int32_t matched = 0;
  for (int32_t blocks = 1; blocks <= std::ssize(keys); ++blocks) {
    bool usable = true;
    for (int32_t group = 0; group < std::ssize(layout.groups); ++group) {
      if (!is_held({keys[blocks - 1], group})) {
        if (layout.groups[group].window == 0) return matched;
        held_since[group] = first_block + blocks;
      }
      usable =
          usable && held_since[group] <= layout.groups[group].first_needed_block((first_block + blocks) * block_tokens);
    }
    if (usable) matched = blocks;
  }
  return matched;
}

}  // namespace troupe
