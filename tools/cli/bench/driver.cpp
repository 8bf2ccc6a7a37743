#include "tools/cli/bench/driver.hpp"

#include <algorithm>
#include <ctime>
#include <map>
#include <nlohmann/json.hpp>

#include "tools/cli/bench/reply_reader.hpp"
#include "tools/cli/client/http_pool.hpp"

namespace troupe::bench {
namespace {

using cli::HttpPool;

constexpr double report_seconds = 0.1;
// A closed loop would otherwise spin against a server that refuses at once.
constexpr double rest_after_failure = 0.1;
// Then replies are read, so that a burst of starts does not spoil their times.
constexpr int starts_per_round = 16;

double cpu_seconds() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

class Driver {
 public:
  explicit Driver(const Plan& plan) : plan_(plan), pacer_(plan.pacing), pool_(plan.server) {}

  Run run(const std::function<bool(const Progress&)>& keep_going) {
    const double cpu_before = cpu_seconds();
    double next_report = 0;
    while (!pacer_.is_done()) {
      start_what_is_due();
      const double wake = std::min({pacer_.next_start(), next_turn_time(), next_report});
      pool_.advance(start_ + std::chrono::ceil<Duration>(std::chrono::duration<double>(wake)));
      progress_.seconds = now();
      if (progress_.seconds < next_report) continue;
      next_report = progress_.seconds + report_seconds;
      if (!keep_going(progress_)) break;
    }
    run_.seconds = now();
    run_.interrupted = !pacer_.is_done();
    run_.monotonic_start = to_seconds(start_.time_since_epoch());
    run_.cpu_seconds = cpu_seconds() - cpu_before;
    for (Record& record : run_.records) {
      if (record.state == Record::State::unfinished) record.ended = run_.seconds;
    }
    return std::move(run_);
  }

 private:
  struct Client {
    int64_t index = 0;
    Session session;
    int32_t turn = 0;
    std::string last_reply;
  };

  double now() const { return to_seconds(Clock::now() - start_); }
  double next_turn_time() const { return thinking_.empty() ? never : thinking_.begin()->first; }

  void start_what_is_due() {
    for (int started = 0; started < starts_per_round; ++started) {
      if (next_turn_time() <= now()) {
        const auto entry = thinking_.extract(thinking_.begin());
        send(entry.mapped(), entry.key());
      } else if (const auto start = pacer_.take(now())) {
        send(std::make_shared<Client>(start->session, plan_.workload.session(start->session)), start->due);
      } else {
        return;
      }
    }
  }

  void send(const std::shared_ptr<Client>& client, double due) {
    const Session& session = client->session;
    const uint64_t key = sim::Random(sim::Random(plan_.pacing.seed).next() + client->index).next();
    // Some servers take only 31 bits.
    const auto seed = static_cast<uint32_t>((key + client->turn) % INT32_MAX);
    HttpPool::Exchange exchange{
        path_of(plan_.style.api),
        request_body(plan_.style, session.next_turn(client->last_reply), session.reply_tokens, seed)};
    if (session.turns > 1) exchange.headers.push_back(concat("x-session-affinity: bench-", key));

    const size_t index = run_.records.size();
    const auto reader = std::make_shared<ReplyReader>(plan_.keeps_text || session.reads_replies);
    exchange.on_body = [this, index, reader](std::string_view bytes) {
      Record& record = run_.records[index];
      const size_t before = record.chunks.size();
      const bool wants_more = reader->read(bytes, now(), record);
      progress_.chunks += static_cast<int64_t>(record.chunks.size() - before);
      return wants_more;
    };
    exchange.on_end = [this, index, reader, client](std::optional<Failure> failure) {
      Record& record = run_.records[index];
      record.ended = now();
      if (failure) {
        record.state = Record::State::failed;
        record.failure = std::move(*failure);
      } else {
        reader->finish(record.ended, record);
      }
      go_on(client, record);
    };
    run_.records.push_back({client->index, client->turn, session.reply_tokens, due, now()});
    ++progress_.open_requests;
    pool_.start(std::move(exchange));
  }

  // A failed turn ends its session, since the later ones build on its reply.
  void go_on(const std::shared_ptr<Client>& client, Record& record) {
    const bool failed = record.state == Record::State::failed;
    --progress_.open_requests;
    progress_.failed_requests += failed ? 1 : 0;
    client->last_reply = plan_.keeps_text ? record.text : std::exchange(record.text, {});
    if (!failed && ++client->turn < client->session.turns) {
      thinking_.emplace(record.ended + plan_.pacing.think_seconds, client);
      return;
    }
    ++progress_.ended_sessions;
    pacer_.end_session(record.ended + (failed ? rest_after_failure : 0));
  }

  const Plan& plan_;
  Pacer pacer_;
  HttpPool pool_;
  Run run_;
  Progress progress_;
  std::multimap<double, std::shared_ptr<Client>> thinking_;  // by when the next turn is due
  Time start_ = Clock::now();
};

}  // namespace

Status warm_up(Plan plan) {
  plan.workload = generated_workload({.input_tokens = 4, .output_tokens = 2}, ~plan.pacing.seed);
  plan.pacing = {};
  const Record record = drive(plan, [](const Progress&) { return true; }).records.at(0);
  if (record.state == Record::State::completed) return {};
  Error error = error_of(record.failure, plan.server.url + path_of(plan.style.api));
  if (error.code == "HTTP 400" || error.code == "HTTP 422")
    error.message += "; --api and --extra-body change the request";
  return error;
}

Run drive(const Plan& plan, const std::function<bool(const Progress&)>& keep_going) {
  return Driver(plan).run(keep_going);
}

}  // namespace troupe::bench
