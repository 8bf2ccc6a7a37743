// Every value that comes out has the type and range asked for. Every error names the source and the key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace troupe {

template <class T>
struct Between {
  T low;
  T high;
};

// A fallback stands in for an absent key only. Where null is allowed, ask `has` first.
class JsonObject {
 public:
  static Result<JsonObject> parse(std::string_view text, std::string source);
  static Result<JsonObject> read(const std::filesystem::path& path);

  bool has(const std::string& key) const;  // present and not null
  bool is_null(const std::string& key) const;
  std::vector<std::string> keys() const;
  // The keys with a value that no typed read below has asked for.
  std::vector<std::string> unread_keys() const;

  Result<int32_t> integer(const std::string& key, Between<int32_t> range, std::optional<int32_t> fallback = {});
  Result<double> number(const std::string& key, Between<double> range, std::optional<double> fallback = {});
  Result<bool> flag(const std::string& key, bool fallback);
  Result<std::string> text(const std::string& key, std::optional<std::string> fallback = {});
  Result<JsonObject> object(const std::string& key);
  // A list, or one number as a list of one. None is negative.
  Result<std::vector<int64_t>> counts(const std::string& key);
  Result<std::vector<std::string>> texts(const std::string& key);
  Result<std::vector<JsonObject>> objects(const std::string& key);

  // The value as short JSON text on one line.
  std::string shown(const std::string& key) const;
  // "SOURCE: `KEY` is VALUE, but must be EXPECTED"
  Error invalid(const std::string& key, std::string_view expected) const;
  // "SOURCE: `KEY` is VALUE, REASON"
  Error refused(const std::string& key, std::string_view reason) const;

 private:
  JsonObject(std::shared_ptr<const nlohmann::json> value, std::string source, std::string key_prefix);

  const nlohmann::json& at(const std::string& key) const;
  const nlohmann::json& take(const std::string& key);
  JsonObject child(const std::string& key, const nlohmann::json& value) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string source_;
  std::string key_prefix_;
  std::set<std::string> read_keys_;
};

// A name from a file or server, made fit for a one-line message.
std::string ascii_excerpt(std::string_view text);

}  // namespace troupe
