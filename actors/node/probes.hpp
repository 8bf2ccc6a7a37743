#pragma once

#include <list>
#include <vector>

#include "actors/probe/fabric_probe.hpp"
#include "actors/process/subprocess.hpp"
#include "schema/inspection.capnp.h"
#include "transport/packet.hpp"

namespace troupe {

// A node's fabric probes: at most one lender and one puller, so a new one ends the last of its kind.
class Probes {
 public:
  Status start(msg::Query::Reader query, const ProbeOptions& options);
  // Reaps, and returns the answers that are new. A probe that ended without one answers with an error.
  std::vector<Packet<msg::Answer>> take_answers();
  void clear() { probes_.clear(); }

 private:
  struct Probe {
    uint64_t query = 0;
    bool lends = false;
    Subprocess process;
    kj::AutoCloseFd answer_file;
    bool answered = false;
  };

  std::list<Probe> probes_;
};

}  // namespace troupe
