#include "text/tools/typescript.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "text/json_members.hpp"
#include "text/tools/format.hpp"

namespace troupe {
namespace {

using Lines = std::vector<std::string>;

const Json::object_t& members(const Json& object, const char* name) {
  static const Json::object_t none;
  const Json& found = member(object, name);
  return found.is_object() ? found.get_ref<const Json::object_t&>() : none;
}

std::string joined(const Lines& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(&part == &parts.front() ? "" : separator).append(part);
  return text;
}

std::string python_text(const Json& value) {
  if (value.is_string()) return value;
  if (value.is_boolean()) return value == true ? "True" : "False";
  return value.is_null() ? "None" : spaced_json(value);
}

// Ends with a line break, unless it is empty.
std::string description_of(const Json& schema, const std::string& indent) {
  const Json& description = member(schema, "description");
  if (!description.is_string() || description.get_ref<const std::string&>().empty()) return "";
  const std::string_view text = description.get_ref<const std::string&>();
  std::string comment;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find('\n', begin), text.size());
    if (end > begin) comment.append(indent).append("// ").append(text.substr(begin, end - begin));
    comment += '\n';
    begin = end + 1;
  }
  return comment;
}

std::string comments_on(const Json& schema, const std::string& indent) {
  static const std::map<std::string, std::vector<const char*>> bounds_by_type{
      {"string", {"maxLength", "minLength", "pattern"}},
      {"number", {"maximum", "minimum"}},
      {"integer", {"maximum", "minimum"}},
      {"array", {"maxItems", "minItems"}}};
  std::string comments = description_of(schema, indent);
  const auto known = bounds_by_type.find(python_text(member(schema, "type")));
  if (known == bounds_by_type.end() || schema.contains("$ref") || schema.contains("anyOf") || schema.contains("enum")) {
    return comments;
  }
  Lines bounds;
  for (const char* name : known->second) {
    if (schema.contains(name)) bounds.push_back(concat(name, ": ", python_text(schema[name])));
  }
  return bounds.empty() ? comments : concat(comments, indent, "// ", joined(bounds, ", "), '\n');
}

// Writes one function. Its recursion is as deep as the request's JSON, for a reference is written as a name.
class FunctionWriter {
 public:
  std::optional<std::string> write(const Json& function) {
    const Json& parameters = member(function, "parameters");
    std::string argument = object_type(parameters, "");
    std::string text;
    if (refers_to_itself_) {
      argument = "parameters";
      const Lines fields = fields_of(parameters, "  ", false);
      text = concat("interface parameters {", fields.empty() ? "" : concat('\n', joined(fields, ",\n"), '\n'), "}\n");
    }
    const std::vector<std::string_view> names = defined_names_;
    for (const std::string_view name : names) {
      const Json& schema = *definitions_[name];
      text += concat(description_of(schema, ""), "interface ", name, ' ', type_of(schema, ""), '\n');
    }
    if (failed_) return std::nullopt;
    return concat(text, description_of(function, ""), "type ", python_text(member(function, "name")),
                  " = (_: ", argument, ") => any;");
  }

 private:
  std::string fail() {
    failed_ = true;
    return "";
  }

  std::string type_of(const Json& schema, const std::string& indent) {
    if (schema.is_boolean()) return schema == true ? "any" : "null";
    if (schema.contains("$ref")) return reference(python_text(schema["$ref"]));
    const Json& type = member(schema, "type");
    Lines options;
    if (schema.contains("anyOf")) {
      for (const Json& option : schema["anyOf"]) options.push_back(type_of(option, indent));
    } else if (schema.contains("enum")) {
      for (const Json& value : schema["enum"]) options.push_back(enum_value(value, type));
    } else if (type.is_array()) {
      for (const Json& name : type) options.push_back(union_member(python_text(name)));
    } else if (type == "object") {
      return object_type(schema, indent);
    } else if (type == "array") {
      return array_type(member(schema, "items"), indent);
    } else if (type.is_string()) {
      return type == "integer" ? "number" : python_text(type);
    } else {
      return schema.is_object() && schema.empty() ? "any" : fail();
    }
    return joined(options, " | ");
  }

  std::string reference(const std::string& target) {
    if (target == "#") {
      refers_to_itself_ = true;
      return "parameters";
    }
    const std::string name = target.substr(target.rfind('/') + 1);
    return target.starts_with("#/$defs/") && definitions_.contains(name) ? name : fail();
  }

  std::string enum_value(const Json& value, const Json& types) {
    if (types.size() > 2 || (types.size() == 2 && std::count(types.begin(), types.end(), "null") == 0)) return fail();
    for (const Json& type : types) {
      const bool differs = (type == "string" && !value.is_string()) || (type == "boolean" && !value.is_boolean()) ||
                           (type == "number" && !value.is_number()) ||
                           (type == "integer" && !value.is_number_integer());
      if (differs && !value.is_null()) return fail();
    }
    return value.is_string() ? concat('"', python_text(value), '"') : python_text(value);
  }

  std::string union_member(const std::string& name) {
    static const std::map<std::string, std::string> types{
        {"string", "string"}, {"number", "number"}, {"integer", "number"},  {"boolean", "boolean"},
        {"null", "null"},     {"object", "{}"},     {"array", "Array<any>"}};
    const auto found = types.find(name);
    return found == types.end() ? fail() : found->second;
  }

  std::string array_type(const Json& items, const std::string& indent) {
    if (items.empty() || items == false) return "Array<any>";
    const std::string inner = indent + "  ";
    const std::string comments = comments_on(items, inner);
    if (comments.empty()) return concat("Array<", type_of(items, indent), '>');
    return concat("Array<\n", comments, inner, type_of(items, inner), '\n', indent, '>');
  }

  std::string object_type(const Json& schema, const std::string& indent) {
    for (const auto& [name, definition] : members(schema, "$defs")) {
      if (definitions_.insert_or_assign(name, &definition).second) defined_names_.emplace_back(name);
    }
    const std::string inner = indent + "  ";
    Lines fields = fields_of(schema, inner, true);
    if (const Json& others = member(schema, "additionalProperties"); !others.is_null()) {
      fields.push_back(concat(inner, "[k: string]: ", others == false ? "never" : type_of(others, inner)));
    }
    return fields.empty() ? "{}" : concat("{\n", joined(fields, ",\n"), '\n', indent, '}');
  }

  Lines fields_of(const Json& schema, const std::string& indent, bool required_first) {
    std::set<std::string> required;
    for (const Json& name : member(schema, "required")) required.insert(python_text(name));
    Lines fields;
    Lines later;
    for (const auto& [name, property] : members(schema, "properties")) {
      std::string field = comments_on(property, indent);
      if (const Json& value = member(property, "default"); !value.is_null()) {
        field += concat(indent, "// Default: ", value.is_boolean() ? python_text(value) : spaced_json(value), '\n');
      }
      const bool is_required = required.contains(name);
      field += concat(indent, name, is_required ? ": " : "?: ", type_of(property, indent));
      (is_required || !required_first ? fields : later).push_back(std::move(field));
    }
    fields.insert(fields.end(), later.begin(), later.end());
    return fields;
  }

  std::map<std::string_view, const Json*> definitions_;
  std::vector<std::string_view> defined_names_;
  bool refers_to_itself_ = false;
  bool failed_ = false;
};

}  // namespace

Json with_sorted_keys(const Json& value) {
  // Plain nlohmann::json keeps its keys sorted.
  const nlohmann::json sorted = value;
  return sorted;
}

std::optional<std::string> typescript_declarations(const Json& tools) {
  Lines functions;
  for (const Json& tool : tools) {
    if (member(tool, "type") != "function" || member(tool, "function").empty()) continue;
    auto function = FunctionWriter().write(tool["function"]);
    if (!function) return std::nullopt;
    functions.push_back(std::move(*function));
  }
  if (functions.empty()) return std::nullopt;
  return concat("# Tools\n\n## functions\nnamespace functions {\n", joined(functions, "\n"), "\n}\n");
}

}  // namespace troupe
