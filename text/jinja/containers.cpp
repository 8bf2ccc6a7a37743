#include "text/jinja/operators.hpp"
#include "text/jinja/value.hpp"

namespace troupe::jinja {
namespace {

constexpr size_t max_unindexed_entries = 8;

// Strings sort first, which lets a bare name be looked up without making a Str of it.
int key_class(const Value& key) {
  if (key.is<Str>()) return 0;
  if (key.is_number()) return 1;
  if (key.is<None>()) return 2;
  if (key.is<Undefined>()) return 3;
  return key.is<List>() ? 4 : 5;
}

bool same_key(const Value& left, const Value& right) {
  return equal(left, right);
}

bool same_key(const Value& left, std::string_view right) {
  return left.is<Str>() && left.get<Str>()->view() == right;
}

}  // namespace

struct List::Store : Owned {
  Values items;
};

List List::of(std::initializer_list<Value> items, Type type) {
  List list(type);
  for (const Value& item : items) list.push_back(item);
  return list;
}

List List::range(int64_t start, int64_t step, size_t size) {
  return List(Type::range).select(start, step, size);
}

List List::as(Type type) const {
  List same = *this;
  same.type_ = type;
  return same;
}

Value List::operator[](size_t index) const {
  // Unsigned, because a range's partial products may wrap although its members do not.
  const uint64_t position = static_cast<uint64_t>(start_) + static_cast<uint64_t>(step_) * index;
  return store_ != nullptr ? store_->items[position] : Value(position);
}

Value List::Iterator::operator*() const {
  Run::step();
  return (*list)[index];
}

List List::select(int64_t first, int64_t step, size_t count) const {
  List part = *this;
  part.start_ = static_cast<int64_t>(start_ + static_cast<uint64_t>(step_) * first);
  part.step_ = static_cast<int64_t>(static_cast<uint64_t>(step_) * step);
  part.size_ = static_cast<uint32_t>(count);
  return part;
}

void List::push_back(const Value& item) {
  if (store_ == nullptr || step_ != 1 || static_cast<size_t>(start_) + size_ != store_->items.size()) {
    auto* own = Run::make<Store>();
    Run::produce(size_, sizeof(Value));
    for (const Value& earlier : *this) own->items.push_back(earlier);
    store_ = own;
    start_ = 0;
    step_ = 1;
  }
  Run::produce(sizeof(Value));
  store_->items.push_back(item);
  ++size_;
}

bool Dict::KeyOrder::operator()(const Value& left, const Value& right) const {
  if (key_class(left) != key_class(right)) return key_class(left) < key_class(right);
  if (left.is<None>() || left.is<Undefined>()) return false;
  return less(left, right);
}

bool Dict::KeyOrder::operator()(const Value& left, std::string_view right) const {
  return left.is<Str>() && left.str().view() < right;
}

bool Dict::KeyOrder::operator()(std::string_view left, const Value& right) const {
  return !right.is<Str>() || left < right.str().view();
}

template <class Key>
size_t Dict::position(const Key& key) const {
  if (!index_.empty()) {
    const auto found = index_.find(key);
    return found == index_.end() ? entries_.size() : found->second;
  }
  size_t at = 0;
  while (at < entries_.size() && !same_key(entries_[at].key, key)) ++at;
  return at;
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at < entries_.size() ? &entries_[at].value : nullptr;
}

const Value* Dict::find(std::string_view key) const {
  Run::scan(key.size());
  const size_t at = position(key);
  return at < entries_.size() ? &entries_[at].value : nullptr;
}

void Dict::set(const Value& key, const Value& value) {
  if (key.is<const Dict*>() || (key.is<List>() && key.get<List>()->type() != List::Type::tuple)) {
    fail("a ", key.type_name(), " cannot be a key");
  }
  if (const size_t at = position(key); at < entries_.size()) {
    entries_[at].value = value;
    return;
  }
  Run::produce(2 * sizeof(Entry));
  entries_.push_back({key, value});
  keys_.reset();
  if (entries_.size() <= max_unindexed_entries) return;
  for (size_t i = index_.empty() ? 0 : entries_.size() - 1; i < entries_.size(); ++i)
    index_.emplace(entries_[i].key, i);
}

List Dict::view(List::Type type) const {
  if (type == List::Type::dict_keys && keys_) return *keys_;
  List list(type);
  for (const auto& [key, value] : entries_) {
    if (type == List::Type::dict_items) {
      list.push_back(List::of({key, value}, List::Type::tuple));
    } else {
      list.push_back(type == List::Type::dict_keys ? key : value);
    }
  }
  if (type == List::Type::dict_keys) keys_ = list;
  return list;
}

}  // namespace troupe::jinja
