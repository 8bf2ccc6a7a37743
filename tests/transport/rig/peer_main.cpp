// transport_peer [CERTIFICATE_FOLDER NODE]: prints the port of an echoing actor, and serves until it is killed.

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "tests/transport/rig/node.hpp"

int main(int argc, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::optional<troupe::TlsIdentity> tls;
  if (argc == 3) tls = {argv[1], argv[2]};
  troupe::test::Node node(tls);
  std::cout << node.serve().port << '\n' << std::flush;
  for (;;) pause();
}
