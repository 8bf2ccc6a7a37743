#include "text/tokenizer_source.hpp"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/units.hpp"

namespace troupe {

namespace fs = std::filesystem;

Result<TokenizerSource::File> TokenizerSource::File::read(const fs::path& path) {
  constexpr uint64_t most_bytes = 64 * MiB;
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) return not_found("cannot read ", path.string(), ": ", error.message());
  if (size > most_bytes) return bad_input(path.string(), " is over the limit of ", format_size(most_bytes));
  File file{path, std::string(size, '\0')};
  if (!std::ifstream(path, std::ios::binary).read(file.bytes.data(), std::ssize(file.bytes))) {
    return not_found("cannot read ", path.string(), ": ", std::generic_category().message(errno));
  }
  return file;
}

Result<TokenizerSource> TokenizerSource::read_folder(const fs::path& folder) {
  std::error_code ignored;
  if (exists(folder / "tokenizer.json", ignored) || !exists(folder / "tiktoken.model", ignored)) {
    return TokenizerSource{TROUPE_TRY(File::read(folder / "tokenizer.json"))};
  }
  File ranks = TROUPE_TRY(File::read(folder / "tiktoken.model"));
  File config = TROUPE_TRY(File::read(folder / "tokenizer_config.json"));
  return TokenizerSource{std::move(ranks), std::move(config)};
}

}  // namespace troupe
