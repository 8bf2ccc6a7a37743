#include "cluster/settings.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "cluster/spelling.hpp"

namespace troupe {
namespace {

using Kind = YamlNode::Kind;

std::string parent_of(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

std::string describe(const YamlNode& node) {
  if (node.kind == Kind::scalar) return concat("'", printable(node.text), "'");
  return node.kind == Kind::list ? "a list" : "a mapping";
}

}  // namespace

Result<std::string> read_text(const YamlNode& value) {
  if (value.kind == Kind::list || value.kind == Kind::mapping) {
    return bad_input("expected a single value, not ", describe(value), "; write it after the colon, with no brackets");
  }
  const size_t start = value.text.find_first_not_of(" \t\n");
  if (start == std::string::npos) return bad_input("has no value; write one after the colon, or remove the key");
  std::string text = value.text.substr(start, value.text.find_last_not_of(" \t\n") + 1 - start);
  if (std::ranges::any_of(text, [](unsigned char byte) { return std::iscntrl(byte); })) {
    return bad_input("'", printable(text), "' holds a control character; keep the value on one line");
  }
  return text;
}

Result<int32_t> parse_count(std::string_view text, int32_t least, int32_t most) {
  int32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  const bool whole = error != std::errc::invalid_argument && end == text.end();
  if (whole && error == std::errc() && count >= least && count <= most) return count;
  return bad_input("'", printable(text), whole ? "' is out of range" : "' is not a whole number",
                   "; write a number from ", least, " to ", most);
}

void Settings::add_key(const std::string& path, std::function<Status(const YamlNode&)> read) {
  for (std::string key = path; !key.empty(); key = parent_of(key)) {
    keys_.try_emplace(key, Key{parent_of(key), key.substr(key.rfind('.') + 1)});
  }
  keys_.at(path).read = std::move(read);
}

void Settings::add_named(const std::string& path, std::string example,
                         std::function<Status(const std::string&)> declare) {
  add_key(path, nullptr);
  keys_.at(path).declare = std::move(declare);
  keys_.at(path).example = std::move(example);
}

void Settings::refuse(const std::string& path, const Error& error) {
  add_key(path, [error](const YamlNode&) -> Status { return error; });
  keys_.at(path).refused = true;
}

Status Settings::read(const YamlNode& root) {
  lines_[""] = root.line;
  return read_section("", root);
}

Error Settings::locate(const std::string& path, const Error& error) const {
  std::string nearest = path;
  while (!nearest.empty() && !written(nearest)) nearest = parent_of(nearest);
  return locate_on(written(nearest) ? lines_.at(nearest) : 1, path, error);
}

Error Settings::locate_on(int32_t line, const std::string& path, const Error& error) const {
  return (path.empty() ? error : error.within(path)).within(concat(file_, ':', line)).about(path);
}

// Recurses only as deep as the table of keys, whatever the file holds.
Status Settings::read_section(const std::string& section, const YamlNode& node) {
  const Key* named = keys_.contains(section) && keys_.at(section).declare ? &keys_.at(section) : nullptr;
  if (named && node.entries.empty()) {
    return locate(section,
                  bad_input("expected named entries such as ", named->example, "; write one, or remove the key"));
  }
  if (node.kind == Kind::scalar || node.kind == Kind::list) {
    return locate(section, bad_input("expected keys, not ", describe(node), "; write 'key: value' lines for ",
                                     either_of(names_in(section))));
  }
  for (const YamlNode::Entry& entry : node.entries) {
    const std::string& name = entry.key->text;
    if (section.empty() && name.starts_with("x-")) continue;
    const std::string path = concat(section, section.empty() ? "" : ".", name.empty() ? "''" : printable(name));
    lines_[path] = entry.key->line;
    if (const Status declared = named ? named->declare(name) : Status(); !declared)
      return locate(path, declared.error());

    const auto key = keys_.find(path);
    if (key == keys_.end() || key->second.name != name) {
      return locate(path, bad_input("unknown key; ", suggest(section, entry)));
    }
    if (!key->second.read) {
      TROUPE_TRY(read_section(path, *entry.value));
    } else if (const Status status = key->second.read(*entry.value); !status) {
      return locate(path, status.error());
    }
  }
  return {};
}

std::vector<std::string_view> Settings::names_in(const std::string& section) const {
  std::vector<std::string_view> names;
  for (const auto& [path, key] : keys_) {
    if (key.section == section && !key.refused) names.emplace_back(key.name);
  }
  return names;
}

std::string Settings::suggest(const std::string& section, const YamlNode::Entry& entry) const {
  const std::string& typed = entry.key->text;
  // In braces, {threads:2} and the 6 of {cpus: 0-3,6} are keys without values.
  if (entry.value->kind == Kind::empty) {
    if (typed.find(':') != std::string::npos) return "put a space after the colon";
    if (std::isdigit(static_cast<uint8_t>(typed[0]))) return "inside braces, quote a value that holds a comma";
  }
  if (typed.find('.') != std::string::npos) return "write each part as a key of its own, indented under the one before";

  // This section's names come first, and so win a tie.
  std::vector<std::string_view> names = names_in(section);
  for (const auto& [path, key] : keys_) names.emplace_back(key.name);
  const auto nearest = nearest_name(typed, names);
  if (!nearest) return "the keys here are " + either_of(names_in(section));

  std::string question = *nearest == typed ? "" : concat("did you mean '", *nearest, "'?");
  std::vector<std::string_view> homes;
  for (const auto& [path, key] : keys_) {
    if (key.name != *nearest) continue;
    if (key.section == section) return question;
    if (!key.refused) homes.push_back(key.section.empty() ? "the top level" : std::string_view(key.section));
  }
  if (homes.empty()) return "the keys here are " + either_of(names_in(section));
  return concat(question, question.empty() ? "it" : " It", " belongs in ", either_of(homes));
}

}  // namespace troupe
