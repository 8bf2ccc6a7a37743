#include "kv/store/eviction_order.hpp"

namespace troupe {

void EvictionOrder::change(BlockHint block, const auto& edit) {
  const auto entry = nodes_.try_emplace(block).first;
  Node& node = entry->second;
  if (node.is_candidate()) leaves_.erase({node.used, block});
  edit(node);
  if (node.is_candidate()) leaves_.emplace(node.used, block);
  if (!node.present && node.children == 0) nodes_.erase(entry);
}

void EvictionOrder::add(BlockHint block, BlockHint parent, WallTime used) {
  change(block, [&](Node& node) { node = {parent, used, node.children, true, true}; });
  if (parent != 0) change(parent, [](Node& node) { ++node.children; });
}

void EvictionOrder::remove(BlockHint block) {
  const BlockHint parent = nodes_.at(block).parent;
  change(block, [](Node& node) { node.present = false; });
  if (parent != 0) change(parent, [](Node& node) { --node.children; });
}

void EvictionOrder::touch(BlockHint block, WallTime used) {
  change(block, [&](Node& node) { node.used = used; });
}

void EvictionOrder::set_pinned(BlockHint block, bool pinned) {
  change(block, [&](Node& node) { node.pinned = pinned; });
}

bool EvictionOrder::has_children(BlockHint block) const {
  const auto node = nodes_.find(block);
  return node != nodes_.end() && node->second.children > 0;
}

}  // namespace troupe
