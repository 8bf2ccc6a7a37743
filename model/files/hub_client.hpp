// The token goes to the hub's own origin alone. Commits and sums from the server are hex, so safe as file names.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "base/error.hpp"
#include "model/files/http_client.hpp"
#include "model/files/hub_settings.hpp"

namespace troupe {

struct HubListing {
  std::string commit;
  std::set<std::string> files;
};

struct HubFile {
  std::string name;
  std::string url;
  std::string sum;  // SHA-256, or git's
  uint64_t size = 0;
};

// Speaks to the hub about one model. Passing failures are tried again, a bounded number of times.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string model_id);

  Result<HubListing> list(const std::string& revision, int attempts);
  Result<HubFile> describe(const std::string& commit, const std::string& name);
  // Gives `sink` the file from `first_byte` to its end, or from its start where the server cannot resume.
  Status read(const HubFile& file, uint64_t first_byte, const BodySink& sink);

 private:
  // Follows redirects until a reply succeeds, or `is_enough` says that its headers will do.
  Status follow(HttpFetch fetch, const std::function<bool()>& is_enough = {});
  Error explain(int status) const;
  // `progress` is a figure that an attempt raises to earn a fresh set of attempts.
  Status retry(int attempts, const std::function<Status()>& attempt, const uint64_t& progress = 0) const;

  HubSettings settings_;
  std::string model_id_;
  HttpClient http_;
};

}  // namespace troupe
