#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <variant>

#include "base/error.hpp"

// The boundary between the admin port and the controller.
namespace troupe::admin {

struct Overview {
  bool with_measures = false;  // routers' histograms, which are large
};
struct Actors {};
struct Inspect {
  std::string actor;
};
struct Trace {
  std::string request;
};
struct Logs {
  std::string actor;
  uint32_t lines = 0;
  std::optional<uint64_t> cursor;  // from an earlier answer; replaces `lines`
};
struct CacheStats {};
// Moves blocks from one node to another, or within one.
struct ProbeFabric {
  std::string from;
  std::string to;
};

// The changes answer when they are done.
struct Scale {
  std::string pool;
  int32_t replicas = 0;
};
struct Drain {
  std::string actor;
};
struct Resume {
  std::string actor;
};
struct Move {
  std::string actor;
  std::string pool;
};
struct Apply {
  std::string path;  // absolute; relative folders in the text start from it
  std::string text;
  bool dry_run = false;
};
struct ClearCache {
  std::optional<std::string> tenant;  // never empty; absent: every tenant
};
struct Down {};

using Command = std::variant<Overview, Actors, Inspect, Trace, Logs, CacheStats, ProbeFabric, Scale, Drain, Resume,
                             Move, Apply, ClearCache, Down>;

// Called once, from any thread.
using Reply = std::function<void(Result<nlohmann::ordered_json>)>;
// Returns at once.
using Handler = std::function<void(Command, Reply)>;

}  // namespace troupe::admin
