// The state folder and the model's files.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/places.hpp"
#include "base/units.hpp"
#include "kv/store/disk_queue.hpp"
#include "model/files/checkpoint.hpp"
#include "model/files/config_reader.hpp"
#include "model/files/file_io.hpp"
#include "model/files/hub.hpp"
#include "tools/cli/doctor/checks.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;

// For logs and the saved state.
constexpr uint64_t least_free_bytes = 16 * MiB;

// The folder itself, or the one that it would be made in.
fs::path nearest_present(fs::path folder) {
  std::error_code ignored;
  folder = fs::absolute(folder, ignored);
  while (!fs::exists(fs::symlink_status(folder, ignored)) && folder.has_relative_path()) folder = folder.parent_path();
  return folder;
}

Result<uint64_t> writable_bytes(const fs::path& folder) {
  const fs::path present = nearest_present(folder);
  if (!is_folder(present)) return unavailable(present.string(), " is not a folder");
  if (access(present.c_str(), W_OK | X_OK) != 0) return file_error("write in", present);
  std::error_code error;
  const uint64_t bytes = fs::space(present, error).available;
  if (error) return unavailable("cannot find the free space in ", present.string(), ": ", error.message());
  return bytes;
}

uint64_t stores_disk_bytes(const NodeShare& share) {
  uint64_t bytes = 0;
  for (const LocalReplica& replica : share.replicas) bytes += std::min(replica.settings.disk_bytes, UINT64_MAX - bytes);
  return bytes;
}

uint64_t bytes_on_disk(const fs::path& stores) {
  uint64_t bytes = 0;
  for (const fs::path& store : list_folder(stores)) {
    for (const fs::path& file : list_folder(store)) {
      if (struct stat facts{}; stat(file.c_str(), &facts) == 0) bytes += facts.st_blocks * S_BLKSIZE;
    }
  }
  return bytes;
}

Status check_weights(const fs::path& folder) {
  const ModelConfig model = TROUPE_TRY(read_model_config(folder));
  return TROUPE_TRY(Checkpoint::open(folder)).check(model);
}

}  // namespace

Finding check_state_folder(const NodeShare& share) {
  const fs::path& folder = share.config.state_dir;
  Finding finding{.name = "state_dir", .detail = folder.string()};
  const auto free = writable_bytes(folder);
  if (!free && share.is_running)
    return finding.mark(Verdict::warning, free.error().message, "run this as the cluster's user");
  if (!free)
    return finding.mark(Verdict::problem, free.error().message,
                        "run as a user who can write there, or change `state_dir`");
  finding.mark(*free < least_free_bytes ? Verdict::problem : Verdict::ok, format_size(*free) + " free",
               "make room there, or change `state_dir`");

  const uint64_t budget = stores_disk_bytes(share);
  if (budget == 0) return finding;
  const uint64_t to_come = budget - std::min(budget, bytes_on_disk(folder / "kv"));
  return finding.mark(to_come > *free ? Verdict::problem : Verdict::ok,
                      concat("stores may take ", format_size(to_come), " more"),
                      "lower pools.kv_store.disk, or move `state_dir` to a larger disk");
}

Finding check_disk_access(const NodeShare& share) {
  Finding finding{.name = "disk_io"};
  const Verdict lacking = stores_disk_bytes(share) > 0 ? Verdict::warning : Verdict::ok;
  // The file has no name, so the folder does not change.
  const int file = open(nearest_present(share.config.state_dir / "kv").c_str(),
                        O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file >= 0) {
    close(file);
    finding.detail = "direct I/O";
  } else if (errno == EINVAL) {
    finding.mark(lacking, "no direct I/O, so a store's disk goes through the page cache",
                 "move `state_dir` to ext4 or XFS");
  } else {
    finding.detail = "direct I/O could not be tried: " + std::generic_category().message(errno);
  }
  if (DiskQueue({}, [] {}).access().io_uring) return finding.mark(Verdict::ok, "io_uring", "");
  return finding.mark(lacking, "no io_uring, so a store reads one block at a time",
                      "allow it in the container's seccomp profile and in kernel.io_uring_disabled");
}

Finding check_model(const std::optional<std::string>& model) {
  HubSettings hub = hub_settings_from_environment();
  const bool may_download = !std::exchange(hub.offline, true);
  Finding finding{.name = "model"};
  if (model) {
    const auto folder = resolve_model(*model, Fetch::everything, {}, hub);
    if (folder) {
      finding.detail = folder->string();
      const Status sound = check_weights(*folder);
      return sound ? finding
                   : finding.mark(Verdict::problem, sound.error().message, "fetch its files again, or change `model`");
    }
    if (!is_hub_id(*model))
      return finding.mark(Verdict::problem, folder.error().message, "copy the model here, or change `model`");
    finding.mark(may_download ? Verdict::warning : Verdict::problem, *model + " is not in the cache",
                 may_download ? "the first start downloads it, so it needs the hub"
                              : "unset HF_HUB_OFFLINE, or copy the model into the cache");
  }
  const auto free = writable_bytes(hub.cache);
  if (free)
    return finding.mark(Verdict::ok, concat("the cache ", hub.cache.string(), " has ", format_size(*free), " free"),
                        "");
  return finding.mark(model ? Verdict::problem : Verdict::warning, free.error().within("the cache").message,
                      "set HF_HUB_CACHE to a folder that can be written");
}

}  // namespace troupe::cli
