#include "tools/cli/completion/shell_words.hpp"

namespace troupe::cli {

std::vector<std::string> shell_words(std::string_view line) {
  std::vector<std::string> words(1);
  bool in_word = false, escaped = false;
  char quote = 0;
  for (const char letter : line) {
    if (escaped) {
      escaped = false;
      if (letter == '\n') continue;
      words.back() += letter;
    } else if (letter == '\\' && quote != '\'') {
      escaped = true;
      continue;
    } else if (quote != 0 ? letter == quote : letter == '\'' || letter == '"') {
      quote = quote != 0 ? '\0' : letter;
    } else if (quote == 0 && (letter == ' ' || letter == '\t' || letter == '\n')) {
      if (in_word) words.emplace_back();
      in_word = false;
      continue;
    } else {
      words.back() += letter;
    }
    in_word = true;
  }
  return words;
}

}  // namespace troupe::cli
