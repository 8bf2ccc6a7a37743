#pragma once

// Python's values as a sandboxed template sees them. All are cheap to copy, live as long as the Run, and never change
// once a template can see them, except for a namespace's attributes and a loop's position.

#include <array>
#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <variant>

#include "text/jinja/run.hpp"
#include "text/jinja/str.hpp"

namespace troupe::jinja {

class Value;
class Dict;
class Object;
using Values = std::vector<Value>;

struct None {};

struct Undefined {
  enum class Cause : uint8_t { unknown_name, absent_argument, mutating_method };
  std::string_view name = "the value";
  Cause cause = Cause::unknown_name;
};

// A JSON integer above the signed range, as schemas use for bounds. It prints exactly and otherwise acts as a float.
struct HugeInteger {
  uint64_t value = 0;
};

// An evenly spaced selection from a shared store, or from the integers, so that slices and ranges are free.
class List {
 public:
  // A group is the groupby filter's pair, whose members have names.
  enum class Type : uint8_t { list, tuple, group, range, generator, dict_keys, dict_values, dict_items };

  explicit List(Type type = Type::list) : type_(type) {}
  static List of(std::initializer_list<Value> items, Type type = Type::list);
  static List range(int64_t start, int64_t step, size_t size);

  Type type() const { return type_; }
  List as(Type type) const;
  bool is_indexable() const { return type_ <= Type::range; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Value operator[](size_t index) const;
  List select(int64_t first, int64_t step, size_t count) const;
  List reversed() const { return select(int64_t{size_} - 1, -1, size_); }

  // Other copies of this list are unaffected.
  void push_back(const Value& item);

  struct Iterator {
    const List* list;
    size_t index;

    Value operator*() const;
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }

 private:
  struct Store;

  Store* store_ = nullptr;
  int64_t start_ = 0;
  int64_t step_ = 1;
  uint32_t size_ = 0;
  Type type_;
};

class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : state_(undefined) {}
  Value(None none) : state_(none) {}
  Value(std::same_as<bool> auto truth) : state_(truth) {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Value(Integer number) : state_(static_cast<int64_t>(number)) {}
  Value(HugeInteger number) : state_(number) {}
  Value(double number) : state_(number) {}
  Value(Str text) : state_(text) {}
  Value(List list) : state_(list) {}
  Value(const Dict* dict) : state_(dict) {}
  Value(Object* object) : state_(object) {}

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(state_);
  }
  template <class T>
  const T* get() const {
    return std::get_if<T>(&state_);
  }
  const Dict* dict() const { return is<const Dict*>() ? *get<const Dict*>() : nullptr; }
  Object* object() const { return is<Object*>() ? *get<Object*>() : nullptr; }
  bool is_integer() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>() || is<HugeInteger>(); }

  // Each fails on a value of another type.
  int64_t integer() const;
  double number() const;
  const Str& str() const;
  const Dict& mapping() const;
  List items() const;  // what a for loop visits
  size_t length() const;

  bool truthy() const;
  std::string_view type_name() const;
  void require_defined() const;
  [[noreturn]] void fail_as_not(std::string_view wanted) const;

  // For arguments.
  bool is_absent() const;
  bool is_set() const { return !is_absent() && !is<None>(); }
  Value or_else(const Value& fallback) const { return is_absent() ? fallback : *this; }
  int64_t integer_or(int64_t fallback) const { return is_set() ? integer() : fallback; }
  Str str_or(std::string_view fallback) const { return is_set() ? str() : Str(fallback); }

  // Whether the digits or punctuation that this value prints as count as the request's. Strings keep their own marks.
  bool from_request() const { return is<Str>() ? get<Str>()->any_from_request() : from_request_; }
  Value marked(bool from_request = true) const;

 private:
  std::variant<Undefined, None, bool, int64_t, HugeInteger, double, Str, List, const Dict*, Object*> state_;
  bool from_request_ = false;
};

// Keeps the order of insertion.
class Dict : public Owned {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(const Value& key, const Value& value);
  const std::vector<Entry>& entries() const { return entries_; }
  // Its keys, values or items.
  List view(List::Type type) const;

 private:
  // A tree rather than a hash table, since the request chooses the keys.
  struct KeyOrder {
    using is_transparent = void;
    bool operator()(const Value& left, const Value& right) const;
    bool operator()(const Value& left, std::string_view right) const;
    bool operator()(std::string_view left, const Value& right) const;
  };

  template <class Key>
  size_t position(const Key& key) const;

  std::vector<Entry> entries_;
  std::map<Value, size_t, KeyOrder> index_;  // empty while there are few entries
  mutable std::optional<List> keys_;
};

struct Args {
  struct Named {
    Str name;
    Value value;
  };

  Values positional;
  std::vector<Named> named;

  // One value for each parameter, absent if it was not given.
  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(const Names&... names) const {
    std::array<Value, sizeof...(Names)> values;
    bind_into(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  Value only(std::string_view name) const { return bind(name)[0]; }
  const Value* find(std::string_view name) const;
  Args without_first(size_t count) const;

 private:
  void bind_into(std::span<const std::string_view> names, std::span<Value> values) const;
};

// A function, macro, loop or namespace.
class Object : public Owned {
 public:
  virtual std::string_view type_name() const { return "function"; }
  virtual Value attribute(std::string_view name) { return Undefined{name}; }
  virtual bool is_callable() const { return true; }
  virtual Value call(const Args& args) = 0;
};

// A filter, test, method or global function. The last has no subject.
using Builtin = Value (*)(const Value& subject, const Args& args);

Value bound_function(Builtin builtin, const Value& subject = {});

class Namespace : public Object {
 public:
  std::string_view type_name() const override { return "Namespace"; }
  Value attribute(std::string_view name) override;
  bool is_callable() const override { return false; }
  Value call(const Args& /*args*/) override { fail("a namespace cannot be called"); }
  void set(const Value& name, const Value& value);

 private:
  Dict attributes_;
};

}  // namespace troupe::jinja
