#pragma once

// Reads a YAML document against a table of keys. Every key in the file is either read or reported: none is ignored.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "cluster/yaml_document.hpp"

namespace troupe {

// The text of a single value. Errors from these functions do not say where; Settings adds that.
Result<std::string> read_text(const YamlNode& value);
Result<int32_t> parse_count(std::string_view text, int32_t least, int32_t most);

// A reader of values, made from a parser of text.
auto from_text(const auto& parse) {
  return [parse](const YamlNode& value) -> decltype(parse("")) { return parse(TROUPE_TRY(read_text(value))); };
}

inline auto count_from(int32_t least, int32_t most) {
  return from_text([=](std::string_view text) { return parse_count(text, least, most); });
}

class Settings {
 public:
  explicit Settings(std::string file) : file_(std::move(file)) {}

  // `path` is dotted, as in "routing.max_queue". `reader` turns a YamlNode into a Result for `field`.
  void add(const std::string& path, auto& field, const auto& reader) {
    add_key(path, [&field, reader](const YamlNode& value) -> Status {
      field = TROUPE_TRY(reader(value));
      return {};
    });
  }
  // A key that stores nothing.
  void add_key(const std::string& path, std::function<Status(const YamlNode&)> read);
  // A section whose keys the file names. `declare` is given each name, and adds the keys below it.
  void add_named(const std::string& path, std::string example, std::function<Status(const std::string&)> declare);
  // A key that is known, and whose presence is this error.
  void refuse(const std::string& path, const Error& error);

  // Top-level keys that start with "x-" are skipped, to hold anchors.
  Status read(const YamlNode& root);

  bool written(const std::string& path) const { return lines_.contains(path); }
  // "FILE:LINE: path: message", on the line of the path or of its nearest parent that the file has.
  Error locate(const std::string& path, const Error& error) const;
  Error locate_on(int32_t line, const std::string& path, const Error& error) const;

 private:
  struct Key {
    std::string section;
    std::string name;
    std::function<Status(const YamlNode&)> read;  // empty for a section
    bool refused = false;
    std::function<Status(const std::string&)> declare;
    std::string example;  // of an entry, where there is `declare`
  };

  Status read_section(const std::string& section, const YamlNode& node);
  std::vector<std::string_view> names_in(const std::string& section) const;
  std::string suggest(const std::string& section, const YamlNode::Entry& entry) const;

  std::string file_;
  std::map<std::string, Key> keys_;       // by path
  std::map<std::string, int32_t> lines_;  // by path
};

}  // namespace troupe
