#pragma once

#include <set>
#include <unordered_map>
#include <utility>

#include "kv/store/stored_block.hpp"

// The order in which one tier gives up its blocks. A block is of no use without those before it, so only a leaf is a
// candidate: a block with no child in this tier. A parent may be absent, or arrive after its children.
namespace troupe {

class EvictionOrder {
 public:
  using Leaves = std::set<std::pair<WallTime, BlockHint>>;

  // It starts pinned.
  void add(BlockHint block, BlockHint parent, WallTime used);
  void remove(BlockHint block);
  void touch(BlockHint block, WallTime used);
  void set_pinned(BlockHint block, bool pinned);

  bool has_children(BlockHint block) const;
  // Those that are not pinned, least recently used first.
  const Leaves& leaves() const { return leaves_; }

 private:
  struct Node {
    BlockHint parent = 0;
    WallTime used;
    int32_t children = 0;
    bool present = false;
    bool pinned = false;

    bool is_candidate() const { return present && !pinned && children == 0; }
  };

  void change(BlockHint block, const auto& edit);

  std::unordered_map<BlockHint, Node> nodes_;  // the blocks, and their absent parents
  Leaves leaves_;
};

}  // namespace troupe
