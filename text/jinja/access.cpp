#include "text/jinja/access.hpp"

#include <algorithm>
#include <charconv>

#include "text/jinja/builtins.hpp"

namespace troupe::jinja {
namespace {

Str char_of(const Str& text, size_t index) {
  return text.between(text.offset_of(index), text.offset_of(index + 1));
}

bool is_indexable(const Value& value) {
  return value.is<Str>() || (value.is<List>() && value.get<List>()->is_indexable());
}

int64_t slice_bound(const Value& bound, int64_t length, bool backwards, int64_t open) {
  if (!bound.is_set()) return open;
  const int64_t index = bound.integer() < 0 ? bound.integer() + length : bound.integer();
  return backwards ? std::clamp<int64_t>(index, -1, length - 1) : std::clamp<int64_t>(index, 0, length);
}

}  // namespace

Value get_attribute(const Value& subject, std::string_view name) {
  subject.require_defined();
  if (Object* object = subject.object()) return object->attribute(name);
  if (const Builtin method = find_method(subject, name)) return bound_function(method, subject);
  if (is_mutating_method(subject, name)) return Undefined{name, Undefined::Cause::mutating_method};
  if (subject.is<List>() && subject.items().type() == List::Type::group && (name == "grouper" || name == "list")) {
    return get_item(subject, name == "list" ? 1 : 0);
  }
  const Value* item = subject.is<const Dict*>() ? subject.mapping().find(name) : nullptr;
  return item != nullptr ? *item : Undefined{name};
}

Value get_item(const Value& subject, const Value& key) {
  subject.require_defined();
  if (const Dict* dict = subject.dict()) {
    if (const Value* item = dict->find(key)) return *item;
  } else if (key.is_integer() && is_indexable(subject)) {
    const auto length = static_cast<int64_t>(subject.length());
    const int64_t index = key.integer() < 0 ? key.integer() + length : key.integer();
    if (index >= 0 && index < length) return subject.is<Str>() ? char_of(subject.str(), index) : subject.items()[index];
  }
  return key.is<Str>() ? get_attribute(subject, key.str().view()) : Undefined{"the item"};
}

size_t count_steps(int64_t start, int64_t stop, int64_t step) {
  if (step == 0) fail("a step cannot be zero");
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const uint64_t distance = static_cast<uint64_t>(std::max(start, stop)) - static_cast<uint64_t>(std::min(start, stop));
  return (distance - 1) / (step > 0 ? static_cast<uint64_t>(step) : -static_cast<uint64_t>(step)) + 1;
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(subject)) subject.fail_as_not("a string or list to slice");
  const auto length = static_cast<int64_t>(subject.length());
  const int64_t stride = step.integer_or(1);
  const bool backwards = stride < 0;
  const int64_t first = slice_bound(start, length, backwards, backwards ? length - 1 : 0);
  const size_t count = count_steps(first, slice_bound(stop, length, backwards, backwards ? -1 : length), stride);
  if (subject.is<List>()) return Value(subject.items().select(first, stride, count)).marked(subject.from_request());

  const Str& text = subject.str();
  if (stride == 1) return text.between(text.offset_of(first), text.offset_of(first + count));
  StrBuilder out;
  for (const Value& index : List::range(first, stride, count)) out.add(char_of(text, index.integer()));
  return out.finish();
}

Value path_key(const Str& part) {
  uint32_t index = 0;
  const auto [end, error] = std::from_chars(part.view().begin(), part.view().end(), index);
  return error == std::errc() && end == part.view().end() ? Value(index) : Value(part);
}

Value follow_path(const Value& subject, const Value& path) {
  if (!path.is_set()) return subject;
  if (!path.is<Str>()) return get_item(subject, path);
  Run::scan(path.str().size());
  Value value = subject;
  for (Str rest = path.str();;) {
    const size_t dot = rest.view().find('.');
    value = get_item(value, path_key(rest.between(0, std::min(dot, rest.size()))));
    if (dot == std::string_view::npos) return value;
    rest = rest.from(dot + 1);
  }
}

}  // namespace troupe::jinja
