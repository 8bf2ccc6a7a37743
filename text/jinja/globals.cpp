#include <ctime>

#include "text/jinja/access.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/print.hpp"

namespace troupe::jinja {
namespace {

class Cycler : public Object {
 public:
  explicit Cycler(const Values& items) {
    if (items.empty()) fail("a cycler needs at least one item");
    for (const Value& item : items) items_.push_back(item);
  }

  std::string_view type_name() const override { return "Cycler"; }
  bool is_callable() const override { return false; }
  Value call(const Args& /*args*/) override { fail("a cycler cannot be called"); }

  Value attribute(std::string_view name) override {
    if (name == "current") return items_[position_];
    if (name == "next") return bound_function(next, this);
    return name == "reset" ? bound_function(reset, this) : Undefined{name};
  }

 private:
  static Value next(const Value& self, const Args& /*args*/) {
    auto& cycler = dynamic_cast<Cycler&>(*self.object());
    return cycler.items_[std::exchange(cycler.position_, (cycler.position_ + 1) % cycler.items_.size())];
  }

  static Value reset(const Value& self, const Args& /*args*/) {
    dynamic_cast<Cycler&>(*self.object()).position_ = 0;
    return None{};
  }

  List items_;
  size_t position_ = 0;
};

class Joiner : public Object {
 public:
  explicit Joiner(const Str& separator) : separator_(separator) {}
  Value call(const Args& /*args*/) override { return std::exchange(used_, true) ? separator_ : Str(); }

 private:
  Str separator_;
  bool used_ = false;
};

Value make_range(const Value& /*subject*/, const Args& args) {
  // The limit of Jinja's sandbox.
  constexpr size_t max_size = 100'000;
  const auto [first, second, third] = args.bind("start", "stop", "step");
  const int64_t start = second.is_absent() ? 0 : first.integer();
  const int64_t step = third.or_else(1).integer();
  const size_t size = count_steps(start, second.or_else(first).integer(), step);
  if (size > max_size) fail("a range may have at most ", std::to_string(max_size), " items");
  return List::range(start, step, size);
}

// Reads the arguments of Python's dict().
void fill(auto& target, const Args& args) {
  if (args.positional.size() > 1) fail("too many arguments");
  for (const Value& source : args.positional) {
    if (const Dict* dict = source.dict()) {
      for (const auto& [key, value] : dict->entries()) target.set(key, value);
      continue;
    }
    for (const Value& item : source.items()) {
      const List pair = item.items();
      if (pair.size() != 2) fail("expected pairs of a key and a value");
      target.set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : args.named) target.set(name, value);
}

template <class Mapping>
Value make_mapping(const Value& /*subject*/, const Args& args) {
  auto* mapping = Run::make<Mapping>();
  fill(*mapping, args);
  return mapping;
}

Value raise_exception(const Value& /*subject*/, const Args& args) {
  fail(to_str(args.only("message")).view());
}

Value strftime_now(const Value& /*subject*/, const Args& args) {
  const Str format = args.only("format").str();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> text{};
  Run::step(100 + format.size());
  // The space tells an empty result from one that did not fit.
  const size_t size = std::strftime(text.data(), text.size(), (' ' + std::string(format.view())).c_str(), &local);
  if (size == 0) fail("the date's format is too long");
  return Str({&text[1], size - 1}, format.any_from_request());
}

constexpr auto globals = std::to_array<NamedBuiltin>({
    {"range", make_range},
    {"dict", make_mapping<Dict>},
    {"namespace", make_mapping<Namespace>},
    {"cycler", [](const Value&, const Args& args) -> Value { return Run::make<Cycler>(args.positional); }},
    {"joiner",
     [](const Value&, const Args& args) -> Value { return Run::make<Joiner>(args.only("sep").str_or(", ")); }},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
});

}  // namespace

Builtin find_global(std::string_view name) {
  return find_in(globals, name);
}

}  // namespace troupe::jinja
