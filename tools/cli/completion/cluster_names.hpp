#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

struct Choice {
  std::string word;
  std::string meaning;
};

// The nodes, tenants or running actors that a type from `takes` stands for. Other types have none, and so has any
// failure. `file` is what -f gave, or empty.
std::vector<Choice> names_in_cluster(std::string_view type, std::string file);

}  // namespace troupe::cli
