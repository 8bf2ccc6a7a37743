#include "text/tools/tool.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <utility>

#include "text/json_members.hpp"

namespace troupe {
namespace {

std::set<std::string_view> required_names(const Json& schema) {
  std::set<std::string_view> names;
  for (const Json& name : member(schema, "required")) {
    if (name.is_string()) names.insert(name.get_ref<const std::string&>());
  }
  return names;
}

bool lists_every_property(const Json& schema) {
  for (const char* other : {"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties",
                            "dependentRequired", "allOf", "anyOf", "oneOf", "if", "$ref"}) {
    if (schema.contains(other)) return false;
  }
  std::set<std::string_view> missing = required_names(schema);
  for (const auto& [name, value] : schema.at("properties").get_ref<const Json::object_t&>()) missing.erase(name);
  return missing.empty();
}

// A tool has no use for keys that it never mentioned. Below the top, empty `properties` is how some clients say "any".
void close_objects(Json& schema, bool is_top) {
  if (!schema.is_object()) return;
  if (schema.contains("items")) close_objects(schema["items"], false);
  if (!member(schema, "properties").is_object()) return;
  for (Json& property : schema["properties"]) close_objects(property, false);
  if ((is_top || !schema["properties"].empty()) && lists_every_property(schema)) schema["additionalProperties"] = false;
}

uint8_t type_named(const Json& name) {
  static const std::map<std::string, uint8_t> types{{"string", value_type::string},
                                                    {"integer", value_type::integer},
                                                    {"null", value_type::null},
                                                    {"boolean", value_type::boolean},
                                                    {"array", value_type::array},
                                                    {"object", value_type::object},
                                                    {"number", value_type::integer | value_type::fraction}};
  const auto found = name.is_string() ? types.find(name.get_ref<const std::string&>()) : types.end();
  return found == types.end() ? value_type::any : found->second;
}

// The types that a schema may allow. Each schema is looked at once, however references loop or fan out.
class TypeFinder {
 public:
  explicit TypeFinder(const Json& root) {
    targets_["#"] = &root;
    for (const char* section : {"$defs", "definitions", "properties"}) {
      const Json& schemas = member(root, section);
      if (!schemas.is_object()) continue;
      for (const auto& [name, schema] : schemas.get_ref<const Json::object_t&>()) {
        targets_[std::string("#/").append(section).append("/").append(name)] = &schema;
      }
    }
  }

  uint8_t types_of(const Json& schema, size_t depth = 0) {
    constexpr size_t max_depth = 64;
    if (!schema.is_object() || depth > max_depth) return value_type::any;
    const auto [known, is_new] = known_.try_emplace(&schema, value_type::any);
    if (!is_new) return known->second;

    const auto of_value = [](const Json& value) { return type_named(value.type_name()); };
    const auto of_schema = [&](const Json& part) { return types_of(part, depth + 1); };
    uint8_t types = either(member(schema, "type"), type_named) & either(member(schema, "enum"), of_value) &
                    either(member(schema, "anyOf"), of_schema) & either(member(schema, "oneOf"), of_schema);
    if (schema.contains("const")) types &= of_value(schema["const"]);
    for (const Json& part : member(schema, "allOf")) types &= of_schema(part);
    if (const Json& reference = member(schema, "$ref"); reference.is_string()) {
      const auto target = targets_.find(reference.get_ref<const std::string&>());
      if (target != targets_.end()) types &= of_schema(*target->second);
    }
    return known->second = types == 0 ? value_type::any : types;
  }

 private:
  // A lone value counts as a list of one.
  static uint8_t either(const Json& options, const auto& types_of_option) {
    uint8_t types = options.is_null() ? value_type::any : 0;
    for (const Json& option : options) types |= types_of_option(option);
    return types;
  }

  std::map<std::string, const Json*> targets_;
  std::map<const Json*, uint8_t> known_;
};

}  // namespace

Tool::Tool(std::string function_name, const Json* declared, bool is_strict, std::string place)
    : name(std::move(function_name)), strict(is_strict), field(std::move(place)) {
  const bool takes_nothing = declared == nullptr || declared->empty();
  Json closed = takes_nothing ? Json{{"type", "object"}, {"properties", Json::object()}} : *declared;
  close_objects(closed, true);
  schema = std::make_shared<const Json>(std::move(closed));

  std::set<std::string_view> required = required_names(*schema);
  if (const Json& properties = member(*schema, "properties"); properties.is_object()) {
    TypeFinder finder(*schema);
    for (const auto& [key, property] : properties.get_ref<const Json::object_t&>()) {
      const bool is_required = required.erase(key) > 0;
      if (is_required || property != false)
        parameters.push_back({key, is_required, finder.types_of(property), &property});
    }
  }
  for (const std::string_view key : required) parameters.push_back({std::string(key), true});
}

}  // namespace troupe
