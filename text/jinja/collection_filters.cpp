#include <algorithm>
#include <numeric>

#include "text/jinja/access.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace troupe::jinja {
namespace {

using Type = List::Type;

Value sort_key(const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = follow_path(item, path);
  return key.is<Str>() && !case_sensitive.truthy() ? to_lower(key.str()) : key;
}

List sorted_by(const List& items, const List& keys, bool descending) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, [&](size_t a, size_t b) { return descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]); });
  List result;
  for (const size_t index : order) result.push_back(items[index]);
  return result;
}

List mapped(const List& items, const auto& change) {
  List result;
  for (const Value& item : items) result.push_back(change(item));
  return result;
}

Value sort_items(const Value& value, const Args& args) {
  const auto options = args.bind("reverse", "case_sensitive", "attribute");
  const Value& attribute = options[2];
  const List paths = attribute.is<Str>() ? split(attribute.str(), Str(","), -1) : List::of({attribute});
  const List items = value.items();
  const List keys = mapped(items, [&](const Value& item) {
    return mapped(paths, [&](const Value& path) { return sort_key(item, path, options[1]); });
  });
  return sorted_by(items, keys, options[0].truthy());
}

Value sort_dict(const Value& value, const Args& args) {
  const auto options = args.bind("case_sensitive", "by", "reverse");
  const std::string_view by = options[1].str_or("key").view();
  if (by != "key" && by != "value") fail("a dict sorts by key or by value");
  const List items = value.mapping().view(Type::dict_items);
  const List keys = mapped(items, [&](const Value& item) { return sort_key(item, by == "key" ? 0 : 1, options[0]); });
  return sorted_by(items, keys, options[2].truthy());
}

Value or_default(const Value& value, const Value& fallback) {
  return value.is<Undefined>() && fallback.is_set() ? fallback : value;
}

Value group_items(const Value& value, const Args& args) {
  const auto options = args.bind("attribute", "default", "case_sensitive");
  const auto grouper = [&](const Value& item) { return or_default(follow_path(item, options[0]), options[1]); };
  const auto key = [&](const Value& item) { return sort_key(grouper(item), None{}, options[2]); };
  const List items = sorted_by(value.items(), mapped(value.items(), key), false);
  List groups;
  for (size_t begin = 0, end = 1; begin < items.size(); begin = end++) {
    while (end < items.size() && equal(key(items[end - 1]), key(items[end]))) ++end;
    groups.push_back(
        List::of({grouper(items[begin]), items.select(static_cast<int64_t>(begin), 1, end - begin)}, Type::group));
  }
  return groups;
}

Value unique_items(const Value& value, const Args& args) {
  const auto [case_sensitive, path] = args.bind("case_sensitive", "attribute");
  Dict seen;
  List result(Type::generator);
  for (const Value& item : value.items()) {
    seen.set(sort_key(item, path, case_sensitive), None{});
    if (seen.entries().size() > result.size()) result.push_back(item);
  }
  return result;
}

template <bool Greatest>
Value extreme(const Value& value, const Args& args) {
  const auto [case_sensitive, path] = args.bind("case_sensitive", "attribute");
  Value best = Undefined{"the extreme of an empty sequence"};
  std::optional<Value> best_key;
  for (const Value& item : value.items()) {
    const Value key = sort_key(item, path, case_sensitive);
    if (best_key && !(Greatest ? less(*best_key, key) : less(key, *best_key))) continue;
    best = item;
    best_key = key;
  }
  return best;
}

Value sum_items(const Value& value, const Args& args) {
  const auto [path, start] = args.bind("attribute", "start");
  const Operator plus = find_operator("+");
  Value sum = start.or_else(0);
  for (const Value& item : value.items()) sum = plus(sum, follow_path(item, path));
  return sum;
}

Value join_items(const Value& value, const Args& args) {
  const auto options = args.bind("d", "attribute");
  const auto part = [&](const Value& item) { return follow_path(item, options[1]); };
  return join(options[1].is_set() ? mapped(value.items(), part) : value.items(), to_str(options[0]));
}

Value map_items(const Value& value, const Args& args) {
  if (!value.truthy()) return List(Type::generator);
  if (args.positional.empty()) {
    const auto options = args.bind("attribute", "default");
    options[0].require_defined();
    const auto part = [&](const Value& item) { return or_default(follow_path(item, options[0]), options[1]); };
    return mapped(value.items(), part).as(Type::generator);
  }
  const Run::Nesting nesting;
  const std::string_view name = args.positional[0].str().view();
  const Builtin filter = find_filter(name);
  if (filter == nullptr) fail("there is no filter named '", name, "'");
  const Args rest = args.without_first(1);
  return mapped(value.items(), [&](const Value& item) { return filter(item, rest); }).as(Type::generator);
}

template <bool Keep, bool ByAttribute>
Value select_items(const Value& value, const Args& args) {
  List result(Type::generator);
  if (!value.truthy()) return result;
  Args rest = args.without_first(ByAttribute ? 1 : 0);
  const Value path = ByAttribute ? args.positional[0] : None{};
  Builtin test = [](const Value& subject, const Args&) { return subject; };
  if (!rest.positional.empty()) {
    const std::string_view name = rest.positional[0].str().view();
    test = find_test(name);
    if (test == nullptr) fail("there is no test named '", name, "'");
    rest = rest.without_first(1);
  }
  for (const Value& item : value.items()) {
    if (test(follow_path(item, path), rest).truthy() == Keep) result.push_back(item);
  }
  return result;
}

size_t positive(const Value& count) {
  if (count.integer() < 1) fail("the count must be at least 1");
  return count.integer();
}

List portion(const List& items, size_t begin, size_t size, const Value& fill, size_t filled_size) {
  List part = items.select(static_cast<int64_t>(begin), 1, size).as(Type::list);
  while (fill.is_set() && part.size() < filled_size) part.push_back(fill);
  return part;
}

Value batch_items(const Value& value, const Args& args) {
  const auto [count, fill] = args.bind("linecount", "fill_with");
  const List items = value.items();
  const size_t size = positive(count);
  List batches(Type::generator);
  for (size_t begin = 0; begin < items.size(); begin += size) {
    batches.push_back(portion(items, begin, std::min(size, items.size() - begin), fill, size));
  }
  return batches;
}

Value slice_items(const Value& value, const Args& args) {
  const auto [count, fill] = args.bind("slices", "fill_with");
  const List items = value.items();
  const size_t shortest = items.size() / positive(count);
  const size_t longer = items.size() % positive(count);
  List slices(Type::generator);
  for (size_t i = 0; i < positive(count); ++i) {
    const size_t size = shortest + (i < longer ? 1 : 0);
    slices.push_back(portion(items, i * shortest + std::min(i, longer), size, fill, shortest + 1));
  }
  return slices;
}

size_t length_of(const Value& value) {
  return value.length();
}

List list_of(const Value& value) {
  return value.items().as(Type::list);
}

List pairs_of(const Value& value) {
  return (value.is<Undefined>() ? List() : value.mapping().view(Type::dict_items)).as(Type::generator);
}

template <int Index>
Value end_item(const Value& value) {
  return get_item(value.is<Str>() ? value : list_of(value), Index);
}

Value reverse_of(const Value& value) {
  if (value.is<Str>()) return get_slice(value, None{}, None{}, -1);
  const List items = value.items();
  return items.reversed().as(items.type() == Type::generator ? Type::list : Type::generator);
}

constexpr auto collection_filters = std::to_array<NamedBuiltin>({
    {"length", without_arguments<length_of>},
    {"count", without_arguments<length_of>},
    {"list", without_arguments<list_of>},
    {"items", without_arguments<pairs_of>},
    {"first", without_arguments<end_item<0>>},
    {"last", without_arguments<end_item<-1>>},
    {"reverse", without_arguments<reverse_of>},
    {"join", join_items},
    {"map", map_items},
    {"select", select_items<true, false>},
    {"reject", select_items<false, false>},
    {"selectattr", select_items<true, true>},
    {"rejectattr", select_items<false, true>},
    {"sort", sort_items},
    {"dictsort", sort_dict},
    {"groupby", group_items},
    {"unique", unique_items},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum_items},
    {"batch", batch_items},
    {"slice", slice_items},
});

}  // namespace

Builtin find_collection_filter(std::string_view name) {
  return find_in(collection_filters, name);
}

}  // namespace troupe::jinja
