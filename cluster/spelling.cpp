#include "cluster/spelling.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/ids.hpp"

namespace troupe {
namespace {

constexpr size_t longest_shown = 80;

// Insertions, deletions, replacements and swaps of neighbours. Case is free.
size_t edit_distance(std::string_view typed, std::string_view name) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  const auto same = [&](size_t i, size_t j) { return lower(typed[i - 1]) == lower(name[j - 1]); };
  std::vector cost(typed.size() + 1, std::vector<size_t>(name.size() + 1));
  for (size_t i = 0; i <= typed.size(); ++i) {
    for (size_t j = 0; j <= name.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

}  // namespace

std::string printable(std::string_view typed) {
  std::string text;
  for (const uint8_t byte : typed.substr(0, longest_shown)) {
    text += byte >= ' ' && byte <= '~' ? std::string(1, static_cast<char>(byte)) : "\\x" + to_hex(std::array{byte});
  }
  return typed.size() > longest_shown ? text + "..." : text;
}

std::string either_of(std::span<const std::string_view> names) {
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i > 0) text += i + 1 < names.size() ? ", " : " or ";
    text += names[i];
  }
  return text;
}

std::optional<std::string_view> nearest_name(std::string_view typed, std::span<const std::string_view> names) {
  typed = typed.substr(0, longest_shown);
  std::optional<std::string_view> nearest;
  size_t least = longest_shown;
  for (const std::string_view name : names) {
    const size_t distance = edit_distance(typed, name);
    const bool extends = typed.starts_with(name) || (typed.size() >= 3 && name.starts_with(typed));
    if (distance < least && (extends || distance <= (name.size() + 1) / 3)) {
      nearest = name;
      least = distance;
    }
  }
  return nearest;
}

Result<size_t> choose(std::string_view typed, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, typed);
  if (found != names.end()) return static_cast<size_t>(found - names.begin());
  const auto nearest = nearest_name(typed, names);
  return bad_input("'", printable(typed), "' is not a choice; ",
                   nearest ? concat("did you mean '", *nearest, "'? It takes ") : "write ", either_of(names));
}

}  // namespace troupe
