#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>

namespace troupe {

// Remembers at least the `capacity` keys written last, and at most twice as many.
template <class Key, class Value>
class RecentMap {
 public:
  explicit RecentMap(size_t capacity) : capacity_(capacity) {}

  const Value* find(const Key& key) const {
    for (const auto* generation : {&young_, &old_}) {
      if (const auto entry = generation->find(key); entry != generation->end()) return &entry->second;
    }
    return nullptr;
  }

  void put(const Key& key, Value value) {
    if (young_.size() >= capacity_) old_ = std::exchange(young_, {});
    young_.insert_or_assign(key, std::move(value));
  }

 private:
  size_t capacity_;
  std::unordered_map<Key, Value> young_;
  std::unordered_map<Key, Value> old_;
};

}  // namespace troupe
