#include "model/files/hub_client.hpp"

#include <algorithm>
#include <charconv>
#include <thread>

#include "base/units.hpp"
#include "model/files/checksum.hpp"
#include "model/files/json_object.hpp"

namespace troupe {
namespace {

constexpr int file_attempts = 6;
constexpr int max_redirects = 10;
constexpr uint64_t max_listing_bytes = 64 * MiB;

// "https://host:port/"
std::string origin_of(const std::string& url) {
  const size_t scheme_end = url.find("://");
  return url.substr(0, url.find('/', scheme_end == std::string::npos ? 0 : scheme_end + 3)) + "/";
}

std::string without_etag_marks(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<uint64_t> parse_count(const std::string& text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return count;
}

Result<HubListing> parse_listing(std::string_view body, const std::string& url) {
  JsonObject json = TROUPE_TRY(JsonObject::parse(body, "the reply from " + url));
  HubListing listing;
  listing.commit = TROUPE_TRY(json.text("sha"));
  if (!is_sum(listing.commit, SumKind::git_blob)) return json.invalid("sha", "a commit");
  std::vector<JsonObject> siblings = TROUPE_TRY(json.objects("siblings"));
  for (JsonObject& sibling : siblings) listing.files.insert(TROUPE_TRY(sibling.text("rfilename")));
  return listing;
}

}  // namespace

HubClient::HubClient(HubSettings settings, std::string model_id)
    : settings_(std::move(settings)), model_id_(std::move(model_id)), http_(settings_.stall_timeout) {}

Result<HubListing> HubClient::list(const std::string& revision, int attempts) {
  const std::string url = concat(settings_.endpoint, "/api/models/", model_id_, "/revision/", revision);
  std::string body;
  const BodySink keep = [&](uint64_t offset, std::string_view bytes) -> Status {
    if (offset > max_listing_bytes) return unavailable("the reply from ", url, " is too long");
    body.resize(offset);
    body += bytes;
    return {};
  };
  TROUPE_TRY(retry(attempts, [&] { return follow({.url = url, .sink = keep}); }));
  return parse_listing(body, url);
}

Result<HubFile> HubClient::describe(const std::string& commit, const std::string& name) {
  const std::string url = concat(settings_.endpoint, "/", model_id_, "/resolve/", commit, "/", name);
  // A large file's sum and size ride on the hub's redirect. The store behind it has an ETag of its own.
  std::optional<std::string> etag;
  std::optional<std::string> length;
  const auto note_linked_file = [&] {
    if (!etag) etag = http_.header("X-Linked-Etag");
    if (!length) length = http_.header("X-Linked-Size");
    return etag && length;
  };
  TROUPE_TRY(retry(file_attempts, [&] { return follow({.url = url}, note_linked_file); }));
  note_linked_file();
  const std::string sum = without_etag_marks(etag.value_or(http_.header("ETag").value_or("")));
  const std::optional<uint64_t> size = parse_count(length.value_or(http_.header("Content-Length").value_or("")));
  if (!size || !(is_sum(sum, SumKind::sha256) || is_sum(sum, SumKind::git_blob))) {
    return unavailable(settings_.endpoint, " gives no checksum and size for it");
  }
  return HubFile{name, url, sum, *size};
}

Status HubClient::read(const HubFile& file, uint64_t first_byte, const BodySink& sink) {
  uint64_t reached = first_byte;
  const BodySink counted = [&](uint64_t offset, std::string_view bytes) -> Status {
    if (offset + bytes.size() > file.size) return unavailable("the server sent more than its ", file.size, " bytes");
    TROUPE_TRY(sink(offset, bytes));
    reached = std::max(reached, offset + bytes.size());
    return {};
  };
  const auto attempt = [&]() -> Status {
    // Each attempt starts at the hub, because the links that it redirects to expire.
    if (reached < file.size) TROUPE_TRY(follow({.url = file.url, .first_byte = reached, .sink = counted}));
    if (reached < file.size) return overloaded("the reply ended after ", reached, " of ", file.size, " bytes");
    return {};
  };
  return retry(file_attempts, attempt, reached);
}

Status HubClient::follow(HttpFetch fetch, const std::function<bool()>& is_enough) {
  if (std::ranges::any_of(settings_.token, [](unsigned char letter) { return letter <= ' ' || letter > '~'; })) {
    return bad_input("HF_TOKEN, or the token file, holds a space, line break or non-ASCII character");
  }
  for (int hop = 0; hop <= max_redirects; ++hop) {
    fetch.bearer_token = origin_of(fetch.url) == origin_of(settings_.endpoint) ? settings_.token : "";
    const int status = TROUPE_TRY(http_.send(fetch));
    if (status == 200 || status == 206) return {};
    const std::optional<std::string> next = http_.redirect_url();
    if (!next) return explain(status);
    if (is_enough && is_enough()) return {};
    fetch.url = *next;
  }
  return unavailable(settings_.endpoint, " redirects more than ", max_redirects, " times");
}

Error HubClient::explain(int status) const {
  if (http_.header("X-Error-Code") == "GatedRepo") {
    return bad_input("the model is gated: ask for access at ", settings_.endpoint, "/", model_id_,
                     ", and set HF_TOKEN to a token of that account");
  }
  // So as to hide private models, the hub answers 401 for those that do not exist.
  if (status == 401 || status == 403 || status == 404) {
    return not_found("not found at ", settings_.endpoint, " (HTTP ", status, "); check the name, and ",
                     settings_.token.empty() ? "set HF_TOKEN if the model is private" : "that HF_TOKEN may read it");
  }
  const bool passing = status == 408 || status == 429 || status >= 500;
  return {passing ? ErrorKind::overloaded : ErrorKind::unavailable, concat("the server answered HTTP ", status)};
}

Status HubClient::retry(int attempts, const std::function<Status()>& attempt, const uint64_t& progress) const {
  for (int failures = 0;;) {
    const uint64_t before = progress;
    Status status = attempt();
    if (status || status.error().kind != ErrorKind::overloaded) return status;
    failures = progress > before ? 1 : failures + 1;
    if (failures >= attempts) {
      return unavailable("cannot download from ", settings_.endpoint, ": ", ascii_excerpt(status.error().message));
    }
    std::this_thread::sleep_for(settings_.first_retry_delay * (1 << (failures - 1)));
  }
}

}  // namespace troupe
