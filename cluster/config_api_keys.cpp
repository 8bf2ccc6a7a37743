#include "cluster/config_api_keys.hpp"

#include <algorithm>
#include <map>

#include "cluster/config_values.hpp"

namespace troupe {
namespace {

Result<std::string> read_key(const YamlNode& value) {
  const std::string& key = value.text;
  if (key.empty()) return bad_input("a tenant's key is missing; write 'TENANT: KEY', with a space after the colon");
  if (key.starts_with('$')) return bad_input("variables are not expanded; write the key itself");
  if (!std::ranges::all_of(key, [](char byte) { return byte > ' ' && byte <= '~'; })) {
    return bad_input("a key travels in an HTTP header, so must be ASCII with no spaces; list several as [KEY, KEY]");
  }
  return key;
}

}  // namespace

Result<std::vector<ApiKey>> read_api_keys(const Settings& settings, const YamlNode& value) {
  if (value.entries.empty()) {
    return settings.locate(api_keys_key, bad_input("expected 'TENANT: KEY' lines; to ask for no key, remove api_keys"));
  }
  std::vector<ApiKey> keys;
  std::map<std::string, int32_t> lines;  // by key
  for (const auto& [tenant, tenant_keys] : value.entries) {
    const auto refuse = [&](const YamlNode& where, const Error& error) {
      return settings.locate_on(where.line, api_keys_key, error);
    };
    if (items_of(*tenant_keys).empty()) return refuse(*tenant, bad_input("a tenant lists no key; add one"));
    for (const YamlNode* item : items_of(*tenant_keys)) {
      // An empty value is marked where the next token starts.
      const YamlNode& where = item->kind == YamlNode::Kind::empty ? *tenant : *item;
      const auto key = read_key(*item);
      if (!key) return refuse(where, key.error());
      if (const auto [first, is_new] = lines.emplace(*key, where.line); !is_new) {
        return refuse(where,
                      bad_input("this key is already on line ", first->second, "; a key names one tenant, once"));
      }
      keys.push_back({tenant->text, *key});
    }
    if (!is_name(tenant->text, "-_.@")) {
      return refuse(*tenant, bad_input("a tenant's name is up to 64 letters, digits, '-', '_', '.' and '@'"));
    }
  }
  return keys;
}

}  // namespace troupe
