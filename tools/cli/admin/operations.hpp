#pragma once

// What each admin command does once its arguments are parsed. With `json`, `out` gets one JSON value or, after a
// failure, nothing; but check_fabric lists the pairs that failed too.

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "cluster/config.hpp"
#include "text/json_parser.hpp"

namespace troupe::cli {

struct Invocation {
  ClusterConfig config;
  bool json = false;
  Duration timeout{};
  std::ostream& out;
  std::ostream& notices;
};

Status show_status(const Invocation& call);
Status show_actors(const Invocation& call);
Status show_actor(const Invocation& call, const std::string& actor);
Status show_trace(const Invocation& call, const std::string& request);
// No `actors` means all of them. Following ends only when `out` fails, and prints a JSON value a line.
Status show_logs(const Invocation& call, const std::vector<std::string>& actors, uint32_t lines, bool follow);
// A live one takes over the terminal on standard output.
Status show_top(const Invocation& call, bool live);
Status show_cache(const Invocation& call);
Status show_dashboard_url(const Invocation& call);
Status check_fabric(const Invocation& call);
// The same check, for a caller that prints the JSON itself. Each pair that was tried is added to `pairs`.
Status probe_fabric(const Invocation& call, Json& pairs);

Status scale(const Invocation& call, const std::string& pool, int32_t replicas);
Status drain(const Invocation& call, const std::string& actor);
Status resume(const Invocation& call, const std::string& actor);
Status move_to_pool(const Invocation& call, const std::string& actor, const std::string& pool);
Status apply_file(const Invocation& call, const std::filesystem::path& file, const std::string& text, bool dry_run);
Status clear_cache(const Invocation& call, const std::optional<std::string>& tenant);
Status shut_down(const Invocation& call);

}  // namespace troupe::cli
