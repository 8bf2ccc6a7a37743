#include "actors/probe/probe_process.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "actors/process/subprocess.hpp"
#include "actors/wire.hpp"
#include "schema/inspection.capnp.h"
#include "transport/packet.hpp"

namespace troupe {
namespace {

Status lend(const ProbeOptions& options, std::unique_ptr<BlockTransport>& lender, msg::Answer::Builder answer) {
  lender = TROUPE_TRY(lend_probe(options));
  auto out = answer.initProbe();
  out.setPoolIncarnation(lender->address().incarnation);
  out.setPoolAddress(wire::data(lender->address().bytes));
  return {};
}

Status pull(const ProbeOptions& options, msg::FabricProbe::Reader lender, msg::Answer::Builder answer) {
  const FabricMeasure measure =
      TROUPE_TRY(pull_probe(options, {lender.getPoolIncarnation(), wire::to_string(lender.getPoolAddress())}));
  auto out = answer.initFabric();
  out.setTransport(measure.transport);
  out.setBytes(measure.bytes);
  out.setBytesPerSecond(measure.bytes_per_second);
  return {};
}

}  // namespace

Status run_probe(const ProbeOptions& options, pid_t agent_pid) {
  const auto packet = Packet<msg::Query>::parse(read_all(probe_query_descriptor));
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!packet || agent_pid != getppid()) return bad_input("only a node agent can start a probe");
  prctl(PR_SET_NAME, "troupe");
  // The signal ends the process even if it is stuck in a driver's library.
  std::signal(SIGALRM, SIG_DFL);
  alarm(std::chrono::ceil<std::chrono::seconds>(probe_lifetime).count());

  const msg::Query::Reader query = **packet;
  std::unique_ptr<BlockTransport> lender;
  const auto answer = Packet<msg::Answer>::make([&](msg::Answer::Builder out) {
    out.setId(query.getId());
    const Status done = query.isPullProbe() ? pull(options, query.getPullProbe(), out) : lend(options, lender, out);
    if (!done) wire::write(out.initError(), done.error());
  });
  if (!write_all(probe_answer_descriptor, answer.bytes())) return unavailable("cannot write the probe's answer");
  kill(agent_pid, SIGCHLD);
  if (!lender) return {};
  while (true) pause();
}

}  // namespace troupe
