#include "model/files/json_object.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/files/file_io.hpp"

namespace troupe {

using Json = nlohmann::json;

namespace {

bool is_count(const Json& value) {
  if (value.is_number_float()) {
    const double given = value.get<double>();
    return given >= 0 && given <= INT32_MAX && given == std::floor(given);
  }
  return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
}

bool is_list_of(const Json& value, bool (*fits)(const Json&)) {
  return value.is_array() && std::all_of(value.begin(), value.end(), fits);
}

}  // namespace

std::string ascii_excerpt(std::string_view text) {
  constexpr size_t limit = 160;
  std::string line(text.substr(0, limit));
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text.size() > limit ? line + "..." : line;
}

JsonObject::JsonObject(std::shared_ptr<const Json> value, std::string source, std::string key_prefix)
    : value_(std::move(value)), source_(std::move(source)), key_prefix_(std::move(key_prefix)) {}

Result<JsonObject> JsonObject::parse(std::string_view text, std::string source) {
  try {
    auto value = std::make_shared<const Json>(Json::parse(text));
    if (!value->is_object()) return bad_input(source, " must hold a JSON object");
    return JsonObject(std::move(value), std::move(source), "");
  } catch (const Json::exception& exception) {
    const std::string_view what = exception.what();
    return bad_input(source, " is not valid JSON in UTF-8: ", ascii_excerpt(what.substr(what.find(' ') + 1)));
  }
}

Result<JsonObject> JsonObject::read(const std::filesystem::path& path) {
  const std::string text = TROUPE_TRY(read_small_file(path));
  return parse(text, path.string());
}

const Json& JsonObject::at(const std::string& key) const {
  static const Json absent(Json::value_t::discarded);
  const auto found = value_->find(key);
  return found == value_->end() ? absent : *found;
}

const Json& JsonObject::take(const std::string& key) {
  read_keys_.insert(key);
  return at(key);
}

JsonObject JsonObject::child(const std::string& key, const Json& value) const {
  return {std::shared_ptr<const Json>(value_, &value), source_, key_prefix_ + key + "."};
}

bool JsonObject::has(const std::string& key) const {
  return !at(key).is_discarded() && !is_null(key);
}

bool JsonObject::is_null(const std::string& key) const {
  return at(key).is_null();
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> keys;
  for (const auto& entry : value_->get_ref<const Json::object_t&>()) keys.push_back(entry.first);
  return keys;
}

std::vector<std::string> JsonObject::unread_keys() const {
  std::vector<std::string> unread = keys();
  std::erase_if(unread, [&](const std::string& key) { return !has(key) || read_keys_.contains(key); });
  return unread;
}

Result<int32_t> JsonObject::integer(const std::string& key, Between<int32_t> range, std::optional<int32_t> fallback) {
  const Json& value = take(key);
  if (value.is_discarded() && fallback) return *fallback;
  // Python writes some whole numbers as 8192.0.
  const double given = value.is_number() ? value.get<double>() : NAN;
  if (given >= range.low && given <= range.high && given == std::floor(given)) return static_cast<int32_t>(given);
  return invalid(key, concat("a whole number from ", range.low, " to ", range.high));
}

Result<double> JsonObject::number(const std::string& key, Between<double> range, std::optional<double> fallback) {
  const Json& value = take(key);
  if (value.is_discarded() && fallback) return *fallback;
  const double given = value.is_number() ? value.get<double>() : NAN;
  if (given >= range.low && given <= range.high) return given;
  return invalid(key, concat("a number from ", range.low, " to ", range.high));
}

Result<bool> JsonObject::flag(const std::string& key, bool fallback) {
  const Json& value = take(key);
  if (value.is_discarded()) return fallback;
  if (!value.is_boolean()) return invalid(key, "true or false");
  return value.get<bool>();
}

Result<std::string> JsonObject::text(const std::string& key, std::optional<std::string> fallback) {
  const Json& value = take(key);
  if (value.is_discarded() && fallback) return std::move(*fallback);
  if (!value.is_string()) return invalid(key, "a string");
  return value.get<std::string>();
}

Result<JsonObject> JsonObject::object(const std::string& key) {
  const Json& value = take(key);
  if (!value.is_object()) return invalid(key, "an object");
  return child(key, value);
}

Result<std::vector<int64_t>> JsonObject::counts(const std::string& key) {
  const Json& value = take(key);
  if (is_count(value)) return std::vector{value.get<int64_t>()};
  if (!is_list_of(value, is_count)) return invalid(key, "whole numbers, none negative");
  return value.get<std::vector<int64_t>>();
}

Result<std::vector<std::string>> JsonObject::texts(const std::string& key) {
  const Json& value = take(key);
  if (!is_list_of(value, [](const Json& item) { return item.is_string(); })) return invalid(key, "a list of strings");
  return value.get<std::vector<std::string>>();
}

Result<std::vector<JsonObject>> JsonObject::objects(const std::string& key) {
  const Json& value = take(key);
  if (!is_list_of(value, [](const Json& item) { return item.is_object(); })) return invalid(key, "a list of objects");
  std::vector<JsonObject> children;
  for (const Json& item : value) children.push_back(child(key, item));
  return children;
}

std::string JsonObject::shown(const std::string& key) const {
  const Json& value = at(key);
  if (value.is_discarded()) return "missing";
  // `dump` recurses, so it must not see a deeply nested value.
  if (std::any_of(value.begin(), value.end(), [](const Json& item) { return item.is_structured(); })) {
    return value.is_array() ? "[...]" : "{...}";
  }
  return ascii_excerpt(value.dump());
}

Error JsonObject::invalid(const std::string& key, std::string_view expected) const {
  return bad_input(refused(key, concat("but must be ", expected)).message);
}

Error JsonObject::refused(const std::string& key, std::string_view reason) const {
  return unsupported(source_, ": `", ascii_excerpt(key_prefix_ + key), "` is ", shown(key), ", ", reason);
}

}  // namespace troupe
