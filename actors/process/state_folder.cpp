#include "actors/process/state_folder.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/ids.hpp"

namespace troupe {

Result<OpenFile> StateFolder::lock(const std::string& node) const {
  // Children inherit the mask, so it covers the token, the logs and the saved state.
  umask(S_IRWXG | S_IRWXO);
  Result<OpenFile> file = OpenFile::for_writing(path_ / (node.empty() ? "lock" : "lock." + node));
  if (!file) {
    return unavailable("state_dir: ", file.error().message,
                       "; choose another in the file, or move the default with XDG_STATE_HOME");
  }
  if (flock(file->descriptor(), LOCK_EX | LOCK_NB) != 0) {
    return unavailable("state_dir ", path_.string(), " is in use by a running ", node.empty() ? "cluster" : "agent",
                       "; stop that with `troupe down`, or give this one a state_dir of its own");
  }
  return file;
}

Result<std::string> StateFolder::admin_token() const {
  constexpr size_t token_bytes = 32;
  const auto file = path_ / "admin_token";
  std::string token;
  if (is_file(file)) std::istringstream(TROUPE_TRY(read_small_file(file))) >> token;
  if (token.empty()) token = random_hex(token_bytes);
  TROUPE_TRY(replace_file(file, token + "\n"));
  return token;
}

}  // namespace troupe
