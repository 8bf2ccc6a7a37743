#pragma once

// Text for a terminal. No control character passes through here.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

// With control and format characters, and whatever is not UTF-8, written as \xNN.
std::string for_terminal(std::string_view text);

std::string decimal(double number, int places);
// With three figures or more.
std::string rounded(double number);
// "12.5%", or "-".
std::string percent(std::optional<double> share);

using Row = std::vector<std::string>;
// One line a row, in aligned columns.
std::string aligned(const std::vector<Row>& rows);
// A blank line, and the rows under their headings; nothing if there are no rows.
std::string section(Row headings, std::vector<Row> rows);

}  // namespace troupe::cli
