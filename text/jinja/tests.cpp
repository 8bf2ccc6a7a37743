#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace troupe::jinja {
namespace {

using Subject = const Value&;

template <class... Types>
Value has_type(Subject value, const Args& args) {
  args.bind();
  return (value.is<Types>() || ...);
}

template <char... Symbol>
Value relates(Subject value, const Args& args) {
  static constexpr std::array symbol{Symbol...};
  static const Operator apply = find_operator({symbol.data(), symbol.size()});
  const Value other = args.only("other");
  if (other.is_absent()) other.require_defined();
  return apply(value, other);
}

Value is_sequence(Subject value, const Args& args) {
  return value.is<List>() ? value.items().is_indexable() : has_type<Str, const Dict*, Undefined>(value, args);
}

Value is_same(Subject value, const Args& args) {
  const Value other = args.only("other");
  return value.type_name() == other.type_name() && equal(value, other);
}

Value is_callable(Subject value, const Args& /*args*/) {
  return value.is<Undefined>() || (value.is<Object*>() && value.object()->is_callable());
}

template <Builtin (*Find)(std::string_view)>
Value is_known(Subject name, const Args& /*args*/) {
  return name.is<Str>() && Find(name.str().view()) != nullptr;
}

constexpr auto tests = std::to_array<NamedBuiltin>({
    {"defined", [](Subject value, const Args&) -> Value { return !value.is<Undefined>(); }},
    {"undefined", has_type<Undefined>},
    {"none", has_type<None>},
    {"boolean", has_type<bool>},
    {"true", [](Subject value, const Args&) -> Value { return value.is<bool>() && value.truthy(); }},
    {"false", [](Subject value, const Args&) -> Value { return value.is<bool>() && !value.truthy(); }},
    {"integer", has_type<int64_t, HugeInteger>},
    {"float", has_type<double>},
    {"number", has_type<bool, int64_t, HugeInteger, double>},
    {"string", has_type<Str>},
    {"mapping", has_type<const Dict*>},
    {"iterable", has_type<Str, List, const Dict*, Undefined>},
    {"sequence", is_sequence},
    {"callable", is_callable},
    {"escaped", [](Subject value, const Args&) -> Value { return value.is<Str>() && value.str().is_markup(); }},
    {"odd", [](Subject value, const Args&) -> Value { return equal(modulo(value, 2), 1); }},
    {"even", [](Subject value, const Args&) -> Value { return equal(modulo(value, 2), 0); }},
    {"divisibleby", [](Subject value, const Args& args) -> Value { return equal(modulo(value, args.only("num")), 0); }},
    {"lower", [](Subject value, const Args& args) { return find_string_method("islower")(to_str(value), args); }},
    {"upper", [](Subject value, const Args& args) { return find_string_method("isupper")(to_str(value), args); }},
    {"filter", is_known<find_filter>},
    {"test", is_known<find_test>},
    {"sameas", is_same},
    {"in", relates<'i', 'n'>},
    {"==", relates<'=', '='>},
    {"eq", relates<'=', '='>},
    {"equalto", relates<'=', '='>},
    {"!=", relates<'!', '='>},
    {"ne", relates<'!', '='>},
    {"<", relates<'<'>},
    {"lt", relates<'<'>},
    {"lessthan", relates<'<'>},
    {"<=", relates<'<', '='>},
    {"le", relates<'<', '='>},
    {">", relates<'>'>},
    {"gt", relates<'>'>},
    {"greaterthan", relates<'>'>},
    {">=", relates<'>', '='>},
    {"ge", relates<'>', '='>},
});

}  // namespace

Builtin find_test(std::string_view name) {
  return find_in(tests, name);
}

}  // namespace troupe::jinja
