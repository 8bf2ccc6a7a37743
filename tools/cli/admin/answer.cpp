#include "tools/cli/admin/answer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "tools/cli/admin/layout.hpp"

namespace troupe::cli {
namespace {

std::string size_of(double bytes) {
  return format_size(static_cast<uint64_t>(std::clamp(bytes, 0.0, 1e19)));
}

std::string show_number(std::string_view key, const Json& value) {
  const auto number = value.get<double>();
  if (key.ends_with("bytes")) return size_of(number);
  if (key.ends_with("bytes_per_second")) return size_of(number) + "/s";
  if (key == "flops_per_second") return concat(decimal(number / 1e9, 1), " GFLOP/s");
  if (key.ends_with("_seconds")) return concat(decimal(number, 2), " s");
  if (key.ends_with("_ms")) return concat(decimal(number, 1), " ms");
  return value.is_number_float() ? concat(number) : value.dump();
}

// Recurses no deeper than parse_json allows.
std::string show(std::string_view key, const Json& value) {
  if (value.is_number()) return show_number(key, value);
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  std::string text = value.is_string() ? value.get<std::string>() : "";
  if (value.is_structured()) {
    for (const auto& item : value.items()) {
      text += text.empty() ? "" : ", ";
      text += value.is_array() ? show(key, item.value()) : label_of(item.key()) + ' ' + show(item.key(), item.value());
    }
  }
  return text.empty() ? "-" : text;
}

}  // namespace

const Json& member(const Json& object, std::string_view key) {
  static const Json nothing;
  const auto found = object.find(std::string(key));
  return found == object.end() ? nothing : *found;
}

std::span<const Json> list_in(const Json& object, std::string_view key) {
  const Json& list = member(object, key);
  return list.is_array() ? std::span(list.get_ref<const Json::array_t&>()) : std::span<const Json>();
}

std::string text_in(const Json& object, std::string_view key) {
  const Json& text = member(object, key);
  return text.is_string() ? text.get<std::string>() : "";
}

double number_in(const Json& object, std::string_view key) {
  const Json& number = member(object, key);
  return number.is_number() ? number.get<double>() : 0;
}

std::string shown(const Json& object, std::string_view key) {
  return show(key, member(object, key));
}

std::string label_of(std::string_view key) {
  if (key == "flops_per_second") return "compute";
  if (key == "block_bytes") return "block size";
  for (const std::string_view unit : {"_bytes_per_second", "_bytes", "_seconds", "_ms"}) {
    if (key.ends_with(unit)) key.remove_suffix(unit.size());
  }
  std::string label(key);
  std::ranges::replace(label, '_', ' ');
  return label;
}

std::string json_line(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace troupe::cli
