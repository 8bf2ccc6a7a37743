#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/ids.hpp"
#include "model/files/file_io.hpp"

namespace troupe {

// The hub names a large file by its SHA-256, and a small one as git does.
enum class SumKind : uint8_t { sha256, git_blob };

// Whether `text` has the length and the lower-case hex digits of such a sum. A commit looks like a git blob's sum.
bool is_sum(std::string_view text, SumKind kind);

// In hex.
Result<std::string> file_sum(const OpenFile& file, SumKind kind);

}  // namespace troupe
