#include "tools/cli/admin/layout.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <iomanip>

#include "base/error.hpp"
#include "base/ids.hpp"

namespace troupe::cli {
namespace {

constexpr size_t gutter = 2;

struct Cell {
  std::string text;
  size_t width = 0;
};

Cell make_cell(std::string_view text) {
  Cell cell;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    int32_t character = 0;
    const auto length = utf8proc_iterate(bytes, std::ssize(text), &character);
    const auto category = length > 0 ? utf8proc_category(character) : UTF8PROC_CATEGORY_CC;
    const bool plain = category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_CF;
    cell.text += plain ? std::string(text.substr(0, length)) : "\\x" + to_hex({bytes, 1});
    cell.width += plain ? utf8proc_charwidth(character) : 4;
    text.remove_prefix(plain ? length : 1);
  }
  return cell;
}

}  // namespace

std::string for_terminal(std::string_view text) {
  return make_cell(text).text;
}

std::string decimal(double number, int places) {
  return concat(std::fixed, std::setprecision(places), number);
}

std::string rounded(double number) {
  return decimal(number, number < 10 ? 2 : number < 100 ? 1 : 0);
}

std::string percent(std::optional<double> share) {
  return share ? decimal(*share * 100, 1) + "%" : "-";
}

std::string aligned(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], make_cell(row[i]).width);
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const Cell cell = make_cell(row[i]);
      text += cell.text + std::string(widths[i] + gutter - cell.width, ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string section(Row headings, std::vector<Row> rows) {
  if (rows.empty()) return "";
  rows.insert(rows.begin(), std::move(headings));
  return '\n' + aligned(rows);
}

}  // namespace troupe::cli
