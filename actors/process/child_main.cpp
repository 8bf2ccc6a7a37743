#include "actors/process/child_main.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "actors/process/logs.hpp"
#include "actors/process/run_child.hpp"
#include "actors/process/subprocess.hpp"
#include "actors/wire.hpp"

namespace troupe {
namespace {

template <class T>
T or_fail(Result<T> result) {
  if (!result) fail_to_start(result.error());
  return detail::take_value(result);
}

[[noreturn]] void serve(msg::Launch::Reader launch) {
  const auto spec = launch.getSpec();
  or_fail(start_logging({spec.getId(), spec.getNode(), launch.getLogFile().cStr(), launch.getJsonLogs()}));
  NetworkOptions options{.register_messages = register_messages};
  if (launch.hasTlsFolder()) options.tls = {launch.getTlsFolder().cStr(), spec.getNode()};
  const auto network = or_fail(Network::start(options));

  const ChildContext context{launch,
                             *network,
                             {spec.getId(), network.get(), wire::read(launch.getAgent()),
                              Packet<msg::Assignment>::copy_of(launch.getAssignment())}};
  const auto start = spec.getPool() == msg::Pool::CONTROLLER ? start_controller
                     : spec.getPool() == msg::Pool::ROUTER   ? start_router
                     : spec.getPool() == msg::Pool::KV_STORE ? start_store
                     : spec.getPool() == msg::Pool::DRAFT    ? start_drafter
                     : spec.getRank() > 0                    ? start_follower
                                                             : start_worker;
  const auto running = or_fail(start(context));
  while (true) pause();
}

}  // namespace

void fail_to_start(const Error& error) {
  write_all(failure_descriptor, Packet<msg::Error>::make([&](auto out) { wire::write(out, error); }).bytes());
  std::_Exit(1);
}

Status run_child() {
  const auto launch = Packet<msg::Launch>::parse(read_all(launch_descriptor));
  // In this order, an agent that has died already is noticed too.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!launch || (**launch).getAgentPid() != getppid()) return bad_input("only a node agent can start an actor");
  prctl(PR_SET_NAME, "troupe");
  try {
    serve(**launch);
  } catch (const std::bad_alloc&) {
    fail_to_start(unavailable("not enough memory"));
  } catch (const std::system_error& error) {
    fail_to_start(unavailable("not enough memory or threads: ", error.what()));
  }
}

}  // namespace troupe
