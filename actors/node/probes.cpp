#include "actors/node/probes.hpp"

#include <unistd.h>

#include "actors/probe/probe_process.hpp"
#include "actors/wire.hpp"

namespace troupe {

Status Probes::start(msg::Query::Reader query, const ProbeOptions& options) {
  for (const Probe& probe : probes_) {
    if (probe.lends == query.isLendProbe()) probe.process.kill();
  }
  const kj::AutoCloseFd query_file = TROUPE_TRY(memory_file(Packet<msg::Query>::copy_of(query).bytes()));
  kj::AutoCloseFd answer_file = TROUPE_TRY(memory_file());
  // It has no log file, so what UCX has to say goes to the agent's standard error.
  Subprocess process = TROUPE_TRY(Subprocess::start(
      "/proc/self/exe", {"troupe", "probe", "--", options.host, concat(options.block_bytes), concat(getpid())},
      {{STDOUT_FILENO, STDERR_FILENO},
       {probe_query_descriptor, query_file.get()},
       {probe_answer_descriptor, answer_file.get()}}));
  probes_.push_back({query.getId(), query.isLendProbe(), std::move(process), std::move(answer_file)});
  return {};
}

std::vector<Packet<msg::Answer>> Probes::take_answers() {
  std::vector<Packet<msg::Answer>> answers;
  for (Probe& probe : probes_) {
    const auto ending = probe.process.reap();
    if (probe.answered) continue;
    const std::string bytes = read_all(probe.answer_file.get());
    if (const auto answer = Packet<msg::Answer>::parse(bytes); answer && !bytes.empty()) {
      answers.push_back(*answer);
      probe.answered = true;
    } else if (ending) {
      answers.push_back(Packet<msg::Answer>::make([&](msg::Answer::Builder out) {
        out.setId(probe.query);
        wire::write(out.initError(), unavailable("the probe ", *ending));
      }));
    }
  }
  probes_.remove_if([](const Probe& probe) { return probe.process.pid() == 0; });
  return answers;
}

}  // namespace troupe
